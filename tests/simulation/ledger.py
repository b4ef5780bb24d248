"""What really happened to each mail, and the promises as checks against it.

It learns only by looking: at what commands print, at rings, and into the databases. It asks the product nothing.
"""

from collections import Counter
from dataclasses import dataclass, field
from itertools import combinations
from typing import NamedTuple

from agentwatch import limits

# A refusal has to have a cause, or refusing all mail would keep every promise.
_CAUSES = {
    "box_entries": {"boxes full"},
    "own_box_entries": {"boxes full"},
    "box_full": {"boxes full"},
    "attachment_lost": {"store deleted", "older home", "second copy"},
}


class Broken(AssertionError):
    """A promise. The first argument names it."""


class Row(NamedTuple):
    id: str
    folder: str
    sender: str
    recipient: str
    state: str
    reason: str | None
    sent_at: int
    text: str
    is_in_outbox: bool
    has_notice: bool


_ROWS = """
    SELECT id, folder, sender, recipient, state, reason, sent_at, text,
        id IN (SELECT id FROM posts WHERE pending), id IN (SELECT reply_to FROM messages WHERE kind = 'notice')
    FROM messages JOIN texts USING (seq) WHERE folder != 'copy' AND kind != 'notice' ORDER BY seq
"""


@dataclass
class Mail:
    """Its text is unique. Each flag says that something has been true at least once."""

    text: str
    sender: str
    recipient: str
    born_at: int  # By the provisioner's clock.
    age: int = 0  # How far that clock has moved forward since, whatever it moved back in between.
    hold: int = limits.HOLD
    id: str | None = None
    follows: set = field(default_factory=set)  # The texts that its sender had sent to its recipient, and knew of.
    has_attachment: bool = False
    is_accepted: bool = False
    is_turned_down: bool = False  # The sending command said "not sent".
    was_held: bool = False
    was_stored: bool = False
    was_shown: bool = False
    has_rung: bool = False

    @property
    def is_past_the_hold(self):
        return self.age >= self.hold


def require(holds, promise, detail):
    if not holds:
        raise Broken(promise, detail)


class Ledger:
    def __init__(self, faults, now):
        self.mail, self._faults, self._now = {}, faults, now
        self._held_ever, self._held_now, self._unlinked = set(), set(), set()

    def sending(self, text, sender, recipient):
        return self.mail.setdefault(text, Mail(text, sender, recipient, born_at=self._now))

    def note_removal(self, *machines):
        self._unlinked.add(frozenset(machines))

    def note_time(self, now):
        for mail in self.mail.values():
            mail.age += max(0, now - self._now)
        self._now = now

    def note_output(self, output):
        for mail in self.mail.values():
            mail.was_shown |= f'"text": "{mail.text}"' in output

    def note_rings(self, rung):
        for mail in self.mail.values():
            mail.has_rung |= (mail.id, mail.recipient) in rung

    def turned_down(self, mail, code):
        mail.is_turned_down = True
        require(self._has_cause(mail, code), "refusals have a cause", (mail, code))

    def look_at_the_provisioner(self, provisioner, *, is_restored=False):
        held = {id for (id,) in provisioner.query("SELECT item_id FROM entries WHERE box != sender")}
        for mail in self.mail.values():
            is_dropped = mail.id in self._held_now - held and not (is_restored or mail.is_past_the_hold)
            require(not is_dropped, "not lost", ("the provisioner dropped it", mail))
        self._held_now = held
        self._held_ever |= held

    def look_at(self, copy):
        """The checks that hold at every moment. `copy.rows` is what the same store had at the last look."""
        rows = [Row(*row) for row in copy.query(_ROWS)] if copy.paths.store.exists() else []
        for row in rows:
            self._learn(row, copy.rows)
            self._check_status(row, self.mail[row.text])

        found = {(row.text, row.folder): row for row in rows}
        require(len(found) == len(rows), "stored once", Counter(row.text for row in rows))
        for before in copy.rows:
            after = found.get((before.text, before.folder))
            require(after or self.mail[before.text].is_turned_down, "not lost", ("it left the store", before))
            require(before.state != "read" or after.state == "read", "read stays read", after)
        for first, second in combinations([row for row in rows if row.folder == "in"], 2):
            is_overtaken = second.text in self.mail[first.text].follows
            may_be_late = self.mail[second.text].is_past_the_hold or self._may_come_with_a_later_backup()
            require(not is_overtaken or may_be_late, "in order", (first, second))
        copy.rows = rows

    def check_at_rest(self, copies):
        """The checks that hold once the faults have stopped, and every machine has caught up."""
        for mail in self.mail.values():
            if mail.id is None:
                require(not mail.is_accepted, "not lost", ("no store ever had it", mail))
                continue
            sent, received = (_rows_at(copies, mail, *end) for end in ((mail.sender, "out"), (mail.recipient, "in")))
            sent, context = list(filter(None, sent)), (mail, sent, received)
            is_told = mail.is_turned_down or any(row.state in ("refused", "expired") for row in sent)
            is_stored = all(received) or (mail.was_stored and self._may_cross_a_removal(mail))
            require(is_stored or is_told or self._is_beyond_the_promise(mail, sent), "not lost", context)
            if self._is_due(mail):
                require(not any(row.state in ("queued", "held") for row in sent), "its sender is told", context)
            elif all(received) and not (mail.is_past_the_hold or self._may_cross_a_removal(mail)):
                states = {row.state for row in sent + received}
                agree = len(states) == 1 or (states == {"delivered", "read"} and self._may_lack_a_receipt())
                require(agree and (sent or not mail.is_turned_down), "status is true", context)
                require(mail.has_rung or states == {"read"} or not self._is_held(mail), "has rung", context)

    def attachments_owed(self):
        return [m for m in self.mail.values() if m.has_attachment and self._is_held(m) and not m.is_past_the_hold]

    def outcomes(self):
        """To show that the stories are not all of mail that nothing was promised for."""
        return Counter(
            "mails stored by their recipient" if mail.was_stored else "mails that never arrived"
            for mail in self.mail.values()
        )

    def _learn(self, row, rows_before):
        mail = self.mail[row.text]
        if mail.id is None:
            mail.id = row.id
            mail.hold -= max(0, mail.born_at - row.sent_at)  # A slow clock dates it earlier.
            ends = ("out", row.sender, row.recipient)
            mail.follows = {r.text for r in rows_before if (r.folder, r.sender, r.recipient) == ends and not r.reason}
        mail.was_held = mail.id in self._held_ever
        mail.was_stored |= row.folder == "in"

    def _check_status(self, row, mail):
        is_true = {
            "queued": row.is_in_outbox,
            "held": mail.was_held,
            "delivered": mail.was_stored,
            "read": mail.was_shown,
            "expired": mail.is_past_the_hold,
            "refused": self._has_cause(mail, row.reason),
        }
        require(is_true[row.state], "read means shown" if row.state == "read" else "status is true", (row, mail))
        require(row.has_notice or not row.reason, "its sender is told", row)

    def _has_cause(self, mail, code):
        if code == "no_link":
            return frozenset(end.partition("/")[0] for end in (mail.sender, mail.recipient)) in self._unlinked
        return any(self._faults[fault] for fault in _CAUSES.get(code, ())) or (
            code in ("expired", "refused") and mail.is_past_the_hold
        )

    def _may_cross_a_removal(self, mail):
        """Then one store of a machine may take it, and another refuse it."""
        has_two_stores = any(self._faults[fault] for fault in ("second copy", "older home", "store deleted"))
        return has_two_stores and self._has_cause(mail, "no_link")

    def _may_lack_a_receipt(self):
        """Both places that kept it may have gone back in time."""
        return self._faults["provisioner restored"] and (self._faults["store deleted"] or self._faults["older home"])

    def _may_come_with_a_later_backup(self):
        """A store and one restore lost it, and another restore brought it back."""
        return self._faults["provisioner restored"] > 1 and self._may_lack_a_receipt()

    def _may_wait_for_a_lost_link(self, mail, sent):
        """Its recipient and the provisioner both went back to before that link. Its notice comes when it expires."""
        is_queued = bool(sent) and all(row.state == "queued" for row in sent)
        have_gone_back = self._faults["provisioner restored"] and self._faults["older home"]
        return is_queued and have_gone_back and self._has_cause(mail, "no_link")

    def _is_held(self, mail):
        return mail.id in self._held_now

    def _is_due(self, mail):
        """Mail can be past the hold and its notice not due, if the clock has gone back."""
        return self._now >= mail.born_at + mail.hold

    def _is_beyond_the_promise(self, mail, sent):
        """The limits in docs/reliability.md. The other checks see to it that only a fault can bring these about."""
        if mail.is_past_the_hold:  # It reached a store that was lost, or its sender lost the store that would tell.
            return mail.was_stored or not sent or not self._is_due(mail)
        if self._may_wait_for_a_lost_link(mail, sent):
            return True
        # Neither the provisioner nor its sender has it any more.
        return not self._is_held(mail) and all(row.state == "read" for row in sent)


def _rows_at(copies, mail, address, folder):
    """The mail's row, or None, in each copy of the address's machine."""
    at_that_end = (copy for copy in copies if address.startswith(f"{copy.name}/"))
    return [next((r for r in copy.rows if (r.text, r.folder) == (mail.text, folder)), None) for copy in at_that_end]
