import pytest

from agentwatch import limits
from agentwatch.wire.items import compose
from agentwatch.wire.names import Address
from agentwatch.wire.reasons import Reason
from agentwatch.wire.sending import Readers, copy_draft, mail_draft, receipt_drafts, sort_readers
from agentwatch.wire.threads import Extras, read_copy, read_mail
from tests.support.parties import Peer

ALPHA, BETA = Peer("alpha"), Peer("beta")
LINK = "0" * 20
FIRST = read_mail(ALPHA.mail(BETA, LINK))
KNOWN, STRANGER, UNLINKED = Address("beta", "known"), Address("beta", "stranger"), Address("gamma", "far")


def follow_up(now, follows=None, **extras):
    content = FIRST.place, "More.", Extras(**extras)
    draft = mail_draft(BETA.party("x"), "sol", LINK, *content, nonce=bytes(16), follows=follows, is_question=False)
    return read_mail(compose(draft, ALPHA.party(), now))


def test_a_copy_goes_only_to_a_linked_participant_whom_the_writer_knows():
    readers = sort_readers([KNOWN, STRANGER, UNLINKED], "beta".__eq__, {KNOWN, UNLINKED})
    assert readers == Readers(copied=[KNOWN], unlinked=[UNLINKED], strangers=[STRANGER])


def test_copying_to_all_includes_strangers_but_still_needs_a_link():
    readers = sort_readers([KNOWN, STRANGER, UNLINKED], "beta".__eq__, None)
    assert readers == Readers(copied=[KNOWN, STRANGER], unlinked=[UNLINKED], strangers=[])


@pytest.mark.parametrize(("follows", "sent_at"), [(None, 1000), (500, 1000), (1000, 1001), (5000, 5001)])
def test_a_mail_is_dated_after_the_last_of_its_thread(follows, sent_at):
    assert follow_up(1000, follows).sent_at == sent_at


def test_a_mail_carries_its_extras():
    assert follow_up(1000, history=3, no_reply=True).extras == Extras(history=3, no_reply=True)


def test_a_copy_reads_back_as_its_letter():
    assert read_copy(compose(copy_draft(FIRST, BETA.party("x"), "sol", LINK), ALPHA.party(), 1000)) == FIRST


def test_receipts_come_in_batches_that_each_give_the_reason():
    ids, reason = [f"{number:020}" for number in range(limits.RECEIPT_IDS + 1)], Reason("no_link")
    drafts = list(receipt_drafts(BETA.party(), LINK, "refused", ids, reason))
    assert [draft.ids for draft in drafts] == [tuple(ids[:-1]), (ids[-1],)]
    assert [draft.body for draft in drafts] == [{"reason": reason.to_json()}] * 2
