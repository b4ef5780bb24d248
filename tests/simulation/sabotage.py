"""Bugs that are put into the product on purpose, to show that the simulation would catch them."""

import inspect
import textwrap
from collections.abc import Callable
from contextlib import contextmanager
from typing import NamedTuple

from agentwatch.cli.mail import read
from agentwatch.machine.items import entries, intake
from agentwatch.machine.mail import repeats, sending
from agentwatch.machine.operations import posting
from agentwatch.machine.state import lock
from agentwatch.machine.store import outbox, status
from agentwatch.machine.sync import batches, exchange, responses
from agentwatch.provisioner.mail import boxes, follow_ups, judge, receipts
from tests.simulation import written


class Sabotage(NamedTuple):
    function: Callable
    right: str
    wrong: str
    breaks: str  # The promise, as the ledger names it.
    shown_by: int | Callable  # The seed at which the search for a story begins, or a written one if few show it.

    @contextmanager
    def done(self):
        function, code, made = self.function, self.function.__code__, {}
        source = textwrap.dedent(inspect.getsource(function))
        assert source.count(self.right) == 1, f"{function.__qualname__} has changed, and this sabotage has to follow"
        exec(source.replace(self.right, self.wrong), function.__globals__, made)
        function.__code__ = inspect.unwrap(made[function.__name__]).__code__
        try:
            yield
        finally:
            function.__code__ = code


SABOTAGES = {
    "the cursor is committed before the items": Sabotage(
        exchange._Sync._exchange,
        "response = self._client.exchange(request)",
        "response = self._client.exchange(request); machine.cursor = (request, *response.entries)[-1].cursor",
        "ringing ends",
        written.killed_in_a_pull,
    ),
    "mail is marked read before it is printed": Sabotage(
        read.get, "begin_showing(machine, output.shown_now)", "mark_read(machine, output.shown)", "read means shown", 0
    ),
    "what a restore lost is not posted again": Sabotage(
        responses.commit, "status.requeue_all(store)", "pass", "is read", 2
    ),
    "a cursor is a plain counter": Sabotage(
        boxes.knows, "tag == cursor.tag", "tag", "ringing ends", written.a_number_is_given_out_again
    ),
    "the outbox posts its newest mail first": Sabotage(
        outbox.pending, "ELSE posts.seq", "ELSE -posts.seq", "in order", written.a_backlog_meets_a_body_limit
    ),
    "a repeated key makes a new mail": Sabotage(repeats.nonce_and_digest, "mail.key is None", "True", "stored once", 0),
    "pulling stops the doorbell, as only reading should": Sabotage(
        receipts.apply, "if receipt.state == DELIVERED", "if False", "is read", 0
    ),
    "a refusal leaves no notice": Sabotage(status.fail, "notify(store, mail, FAILED, ", "(", "its sender is told", 1),
    "mail counts as held once it is queued": Sabotage(intake._own_mail, '"queued"', '"held"', "status is true", 0),
    "a request that is too large counts as an outage": Sabotage(
        exchange._Sync._recover,
        "error, LineDown)",
        "error, LineDown | TooLargeForProxy)",
        "is read",
        written.a_backlog_meets_a_body_limit,
    ),
    "each command starts with the batch on which the last was killed": Sabotage(
        batches.Pace.after_a_kill,
        "self.bytes = 1",
        "pass",
        "ringing ends",
        written.a_backlog_meets_a_slow_line,
    ),
    "the key of a mail that expired during its send is free again": Sabotage(
        posting._as_it_stands, " or mail.was_held", "", "is read", written.a_send_is_frozen_for_a_week
    ),
    "a notice cannot ask for a ring from a full box": Sabotage(
        judge.Judge._store_for_a_machine, ", routes.NOTICE)", ")", "is read", written.queued_mail_meets_a_full_box
    ),
    "reading a notice does not stop its ringing": Sabotage(
        receipts.apply,
        "not in RECEIPT_STATES",
        "not in RECEIPT_STATES or not receipt.link",
        "ringing ends",
        written.queued_mail_meets_a_full_box,
    ),
    "a question that was read rings no more": Sabotage(
        follow_ups.note_receipt, "if receipt.remind", "if False", "is answered", written.a_run_dies_after_reading
    ),
    "a machine leaves the deadline of a question to the provisioner": Sabotage(
        status.follow_up_all,
        ', "answer_due_at <= ?")',
        ",)",
        "its sender is told",
        written.a_restore_forgets_a_question,
    ),
    "each copy of a machine gives its answer a new id": Sabotage(
        repeats.nonce_and_digest,
        "mail.key is None",
        "mail.key is None or mail.is_only_answer",
        "answered once",
        written.a_ring_is_doubled,
    ),
    "a notice outlives the answer that it misses": Sabotage(
        status.answered, ", _NOT_ANSWERED", "", "notices are true", written.an_answer_is_late
    ),
    "any machine's receipt counts": Sabotage(
        intake._mail_named_by,
        " and mail.link == item.route.link",
        "",
        "read means shown",
        written.a_peer_talks_nonsense,
    ),
    "a malformed item counts as a bug": Sabotage(
        entries.fault_of, "except Malformed", "except NoLink", "nonsense does no harm", written.a_peer_talks_nonsense
    ),
    "a reply is copied to nobody": Sabotage(
        sending._file, "in readers.copied", "in ()", "copies arrive", written.a_thread_grows
    ),
    "a newcomer gets no history": Sabotage(
        sending._file, "in history", "in ()", "copies arrive", written.a_thread_grows
    ),
    "each agent of the sender's machine gets a copy": Sabotage(
        sending._file,
        "in readers.copied",
        "in (Address(machine.name, name) for name in machine.agents.active)",
        "only its thread reads it",
        written.a_thread_grows,
    ),
}

# For the world of processes. Commands that run one at a time cannot show these.
OF_OVERLAPS = {
    "a command does not wait for the lock": Sabotage(
        lock.held.__wrapped__, ">= time_limit", ">= 0", "commands work", written.sends_overlap
    ),
}
