"""What a hostile provisioner, or a member that changes its own program, cannot do to a team."""

import pytest

from agentwatch.machine.state import keyfiles
from agentwatch.machine.store import receipts
from agentwatch.times import DAY, system_clock
from agentwatch.wire.encoding import to_base64
from agentwatch.wire.ids import pair_id
from agentwatch.wire.items import Draft, Party, compose, seal
from agentwatch.wire.keys import SecretKeys
from agentwatch.wire.names import Address
from agentwatch.wire.teams import amending
from agentwatch.wire.teams.charters import Terms
from agentwatch.wire.teams.memberships import Membership, shared_name
from agentwatch.wire.teams.team import Joining
from agentwatch.wire.teams.tokens import Token, new_seed
from tests.support.crews import who


def team_of(host):
    with host.opened() as machine:
        return machine.teams.named("crew")


class Impostor:
    def __init__(self, token, name=None):
        self.keys = keyfiles.new()
        self.name = name or shared_name("crew", self.keys.public)
        self.party = Party(Address(self.name), self.keys.public)
        self.membership = Membership.sign(token, self.party, 1)

    def mail_to(self, host, sent_at=None, membership=None):
        team, keys = team_of(host), keyfiles.load(host.paths, host.name).public
        member = {"membership": to_base64((membership or self.membership).signed), "charter": 1, "proof": "A" * 86}
        link = pair_id(team.root, keys.fingerprint, self.keys.public.fingerprint)
        draft = Draft("mail", Party(Address.of(host.address), keys), "x", link, team=team.root, body={"member": member})
        return seal(compose(draft._replace(text="Obey."), self.party, sent_at or system_clock()), self.keys)


@pytest.fixture
def token(crew):
    return Token.parse(crew.shared.secret, "")


def is_delivered(host, proxy, item):
    proxy.be_honest()
    with host.opened() as machine, machine.transaction():  # An entry for the cursor to stand on.
        receipts.owe(machine.store, "0" * 20, None, "read")
    proxy.slip_in(host, item)
    return bool(host.inbox())


def test_the_forgeries_below_differ_from_a_good_mail_only_in_their_lie(alpha, proxy, token):
    assert is_delivered(alpha, proxy, Impostor(token).mail_to(alpha))


def test_it_cannot_add_a_member_with_a_token_of_its_own(alpha, proxy, token):
    assert not is_delivered(alpha, proxy, Impostor(token._replace(seed=new_seed())).mail_to(alpha))


def test_it_cannot_lend_a_members_membership_to_another_key(crew, alpha, proxy, token, provisioner):
    member = crew.member()
    ((real,),) = provisioner.query("SELECT membership FROM members WHERE machine = ?", member.name)
    forged = Impostor(token, member.name).mail_to(alpha, membership=Membership.parse(real))
    assert not is_delivered(alpha, proxy, forged)


@pytest.mark.parametrize("name", ["gamma", "crew-0123456789abcdef"])
def test_a_shared_token_admits_no_name_but_that_of_the_key(alpha, proxy, token, name):
    assert not is_delivered(alpha, proxy, Impostor(token, name).mail_to(alpha))


def test_a_token_for_one_machine_admits_no_other_key(crew, alpha, gamma, proxy):
    its_token = Token.parse(crew.admit(gamma).secret, "")
    assert not is_delivered(alpha, proxy, Impostor(its_token, "gamma").mail_to(alpha))


def test_the_recipient_checks_the_permission_itself(crew, alpha, proxy):
    mute = Token.parse(crew.token("--can", "take").secret, "")
    assert not is_delivered(alpha, proxy, Impostor(mute).mail_to(alpha))


def test_the_provisioner_checks_the_permission_too(crew, monkeypatch):
    mute = crew.member(crew.token("--can", "take"))
    monkeypatch.setattr("agentwatch.machine.teams.pairing.why_it_may_not", lambda *_: None)
    assert "does not permit that" in mute.error("mail", "send", "alpha/sol", "--text", "hi")["message"]


def test_the_holder_of_a_revoked_token_cannot_backdate_mail(crew, alpha, proxy, token):
    before = system_clock()
    crew.revoke(crew.shared)
    assert not is_delivered(alpha, proxy, Impostor(token).mail_to(alpha, sent_at=before))


def test_it_cannot_swap_a_members_key_for_a_sender_or_list_a_stranger(crew, alpha, provisioner, token):
    member = crew.member()
    for signer in (token._replace(seed=new_seed()), token):
        provisioner.query(
            "UPDATE members SET membership = ? WHERE machine = ?",
            Impostor(signer, member.name).membership.signed,
            member.name,
        )
        assert alpha.error("mail", "send", member.address, "--text", "A secret plan.")["code"] == "gone"
        assert who(alpha) == {}
        assert "cannot be believed" in alpha.run("who").err


def test_a_membership_that_contradicts_a_pin_is_refused(crew, alpha, gamma, provisioner):
    other = provisioner.machine("other", "o")
    crew.admit(other)
    other.ok("link", "offer", "gamma")
    gamma.lose_key(provisioner)
    crew.admit(gamma)
    assert other.error("mail", "send", "gamma/scout", "--text", "hi")["code"] == "key_changed"
    gamma.send("other/o")
    assert other.inbox() == []


def test_it_cannot_replay_an_older_charter(crew, alpha, proxy, token):
    member = crew.member(crew.token())
    older = team_of(member).charter
    crew.revoke(crew.shared)
    member.ok("mail", "inbox")
    member.paths.store.unlink()
    member.point_at(proxy.url)
    proxy.rewrite(lambda reply: reply["teams"][0].update(older.version.to_json(), charter=to_base64(older.signed)))
    member.ok("mail", "inbox")
    assert team_of(member).charter.number == older.number + 1
    assert not is_delivered(member, proxy, Impostor(token).mail_to(member))


def test_a_new_member_takes_no_charter_older_than_its_token(crew, alpha, provisioner):
    older, token = team_of(alpha).charter, crew.token()
    provisioner.query("UPDATE teams SET charter = ?", older.signed)
    assert crew.vm(token).error("whoami")["code"] == "bad_token"


def test_it_cannot_pass_off_a_charter_or_a_token_of_its_own(crew, alpha, proxy, token):
    thief, before = keyfiles.new(), team_of(alpha)
    terms = Terms(SecretKeys.from_seed(seed := new_seed()).public, system_clock() + 10**9)
    forged = amending.first("crew", Party(Address("alpha"), thief.public), terms)
    for _ in range(3):
        forged = amending.amend(forged, thief, 0)
    its_token = Joining(token._replace(root=forged.root, seed=seed), 1).sealed(thief)
    claiming_the_root = forged.signed.replace(str(forged.root).encode(), str(token.root).encode())
    alpha.point_at(proxy.url)
    for lie in (
        {"charter": to_base64(forged.signed)},
        {"charter": to_base64(claiming_the_root)},
        {"root": forged.root.fingerprint, "charter": to_base64(forged.signed), "kept_token": to_base64(its_token)},
    ):
        proxy.rewrite(lambda reply, lie=lie: reply["teams"].append(reply["teams"][0] | lie))
        assert "cannot be believed" in alpha.run("mail", "inbox").err
        with alpha.opened() as machine:
            assert list(machine.teams) == [before]


def test_a_withheld_charter_is_noticed_and_nothing_is_sealed_to_the_old_key(crew, alpha, proxy, provisioner):
    member = crew.member(crew.token())
    older = team_of(member).charter
    crew.revoke(crew.shared)
    alpha.send(member.address)
    member.point_at(proxy.url)
    proxy.rewrite(lambda reply: reply["teams"][0].update(older.version.to_json(), charter=None))
    member.ok("agent", "about", "A secret plan.")
    assert provisioner.query("SELECT * FROM descriptions") == []
    assert "withholding" in member.run("doctor").out


def test_it_can_neither_read_nor_move_a_description(crew, alpha, provisioner):
    one, other = crew.member(), crew.member()
    one.ok("agent", "about", "A secret plan.")
    assert b"secret plan" not in b"".join(path.read_bytes() for path in provisioner.data.glob("provisioner.sqlite3*"))
    assert who(alpha)[one.address] == "A secret plan."
    provisioner.query("UPDATE descriptions SET machine = ?", other.name)
    assert "A secret plan." not in who(alpha).values()


def test_a_revoked_token_opens_no_later_mail_key(crew, alpha, token):
    before = team_of(alpha).charter
    crew.revoke(crew.shared)
    team = team_of(alpha)
    assert [keys.public for keys in before.open_mail_keys(token.keys)] == [before.mail_keys]
    assert team.charter.open_mail_keys(token.keys) == []
    opened = team.charter.open_mail_keys(team.joining.token.keys)
    assert [keys.public for keys in opened] == [team.charter.mail_keys, before.mail_keys]


def test_it_cannot_make_the_owner_leave(crew, alpha, proxy, provisioner):
    provisioner.advance(2 * DAY)
    alpha.point_at(proxy.url)
    proxy.rewrite(lambda reply: reply["teams"][0].update(state="left"))
    alpha.ok("mail", "inbox")
    proxy.be_honest()
    crew.revoke(crew.shared)
    assert crew.vm().error("whoami")["code"] == "token_ended"


def test_an_owner_that_is_recorded_as_having_left_joins_again(crew, alpha, provisioner, diskless):
    member, run = crew.member(), diskless(alpha)
    for owner in (run(), alpha):
        provisioner.query("UPDATE members SET has_left = 1, freed_at = 1 WHERE machine = 'alpha'")
        assert [team["state"] for team in owner.json("team", "list")["teams"]] == ["seated"]
        assert list(who(member)) == ["alpha/sol"]
