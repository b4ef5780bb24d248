import pytest

from agentwatch import limits
from agentwatch.errors import Malformed
from agentwatch.wire.names import Address
from agentwatch.wire.threads import Place, clamped_date, copy_body, participants_in, read_copy, read_mail
from tests.support.parties import Peer

ALPHA, BETA, GAMMA = Peer("alpha"), Peer("beta"), Peer("gamma")
LINK = "0" * 20
FIRST = read_mail(ALPHA.mail(BETA, LINK))
GUESS = Place(bytes(32), (Address("gamma", "spy"),)).to_json() | {"thread": FIRST.id}


def copy(sender, letter, body=None):
    return sender.item(
        "copy", BETA.party("x"), agent="sol", link=LINK, body=body or copy_body(letter), text=letter.text
    )


def test_a_threads_id_is_its_first_messages():
    assert FIRST.place.thread == FIRST.id
    assert read_mail(GAMMA.mail(BETA, LINK, body=FIRST.place.to_json())).place.thread == FIRST.id


def test_without_the_secret_an_item_joins_nothing():
    letter = read_mail(GAMMA.mail(BETA, LINK, body=GUESS))
    assert letter.place.thread == letter.id
    assert letter.place.participants == (letter.sender, letter.recipient)
    with pytest.raises(Malformed, match="secret"):
        read_copy(copy(GAMMA, FIRST, copy_body(FIRST) | GUESS))


def test_a_copy_from_the_writers_machine_is_proven():
    assert read_copy(copy(ALPHA, FIRST)) == FIRST


def test_any_other_copy_is_forwarded():
    assert read_copy(copy(GAMMA, FIRST)).forwarded_by == Address("gamma", "sol")
    under_anothers_id = FIRST._replace(sender=Address("gamma", "sol"))
    assert read_copy(copy(GAMMA, under_anothers_id)).forwarded_by == Address("gamma", "sol")


@pytest.mark.parametrize(
    ("claimed", "answered_at", "believed"),
    [
        (500, None, 500),
        (1000 + limits.CLOCK_SKEW, None, 1000 + limits.CLOCK_SKEW),
        (1001 + limits.CLOCK_SKEW, None, 1000),
        (500, 700, 700),
    ],
)
def test_a_letter_is_dated_neither_in_the_future_nor_before_what_it_answers(claimed, answered_at, believed):
    assert clamped_date(claimed, answered_at, now=1000) == believed


def test_participants_are_the_agents_named_in_the_order_in_which_they_came():
    named = participants_in(["beta/x alpha/sol", "agentwatch alpha/sol gamma/y"])
    assert [str(address) for address in named] == ["beta/x", "alpha/sol", "gamma/y"]
