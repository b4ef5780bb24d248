"""Typed rows for the tables whose rows are passed between functions.

Each has the columns of its table in `tables.py`, in the same order; a test compares the two. The columns are
described there.
"""

from typing import Any, Literal, NamedTuple, TypeVar

from sqlalchemy import Result

from agentwatch.doorbell.policy import State as DoorbellState
from agentwatch.wire.http.channels import Kind as ChannelKind

R = TypeVar("R", bound=tuple[object, ...])

KeyEnding = Literal["key_changed", "revoked"]
UnreadKind = Literal["mail", "again", "reminder", "notice", "team"]
JobState = Literal["waiting", "taken", "done", "failed", "untaken", "withdrawn", "cancelled"]
Topic = Literal["answer", "attachments"]
Purpose = Literal["session", "setup", "invite", "metrics", "code", "access", "refresh", "spent"]
TraceEvent = Literal[
    "posted",
    "postponed",
    "refused",
    "ring",
    "ring_failed",
    "delivered",
    "read",
    "unread",
    "answered",
    "notice",
    "notice_read",
    "taken",
    "released",
    "attempt_failed",
    "lease_ended",
    "ended",
]
Folder = Literal["in", "out", "copy"]


def all_rows(row_type: type[R], result: Result[Any]) -> list[R]:
    return [row_type(**row) for row in result.mappings().all()]


def first_row(row_type: type[R], result: Result[Any]) -> R | None:
    row = result.mappings().first()
    return None if row is None else row_type(**row)


class TraceEventRow(NamedTuple):
    seq: int
    id: str
    at: int
    event: TraceEvent
    detail: str
    keep_until: int
    kind: str | None
    sender: str | None
    recipient: str | None
    repeats: int
    repeated_at: int | None


class SettingRow(NamedTuple):
    name: str
    value: str


class MachineRow(NamedTuple):
    name: str
    role: str
    state: Literal["reserved", "registered", "revoked"]
    box: str | None
    last_seen: int | None
    version: str | None
    address: str | None
    troubles: str | None
    former_peers: str | None
    team: str | None
    idle: int | None
    stamp: str | None
    former_stamps: str | None
    rival_seen_at: int | None
    copy_seen_at: int | None


class AgentRow(NamedTuple):
    machine: str
    name: str
    forecast: str | None
    named_at: int


class BoxRow(NamedTuple):
    fingerprint: str
    machine: str
    public_keys: str
    ended: KeyEnding | None
    last_number: int
    last_tag: str | None
    entries: int
    bytes: int
    pulled: int


class ShareRow(NamedTuple):
    box: str
    sender: str
    entries: int
    bytes: int


class RateRow(NamedTuple):
    box: str
    quota: str
    since: int
    used: int


class TrafficRow(NamedTuple):
    machine: str
    hour: int
    mails: int


class SideRow(NamedTuple):
    link: str
    signer: str
    peer: str
    removed: bool
    ended_at: int | None


class TeamRow(NamedTuple):
    name: str
    owner: str
    seats: int
    root: str | None
    number: int | None
    hash: str | None
    charter: bytes | None


class TeamTokenRow(NamedTuple):
    root: str
    id: str
    label: str
    can: str
    machine: str | None
    expires_at: int
    ended_at: int | None
    is_suspended: bool
    suspension_set_at: int | None


class ChannelRow(NamedTuple):
    team: str
    name: str
    root: str
    kind: ChannelKind
    lease: int
    attempts: int
    runs: int
    rings_per_hour: int
    expected: str
    taken_at: int | None


class JobRow(NamedTuple):
    root: str
    id: str
    queue: str
    number: int
    round: int
    sender: str
    sender_key: str
    token: str
    key: str | None
    digest: str | None
    is_batched: bool
    expires_at: int
    added_at: int
    state: JobState
    attempt: int
    lease: str | None
    lease_length: int | None
    worker: str | None
    former_leases: str
    due_at: int
    owes_bounce: bool
    failure: bytes | None


class UnreadRow(NamedTuple):
    machine: str
    number: int
    agent: str
    id: str
    sender: str
    sender_key: str
    arrived_at: int
    may_ring_at: int
    delivered: bool
    rung: bool
    named: bool
    expires_at: int
    is_quiet: bool
    kind: UnreadKind
    thread: str | None
    reply_to: str | None


class FollowUpRow(NamedTuple):
    sender_key: str
    id: str
    topic: Topic
    sender: str
    recipient: str
    recipient_key: str
    attachments: str
    expires_at: int
    receipt: int | None
    read_at: int | None
    due_at: int


class DoorbellRow(NamedTuple):
    machine: str
    agent: str
    kind: str
    url: str
    secret: str
    state: DoorbellState
    answer: str
    failures: int
    retry_at: int | None
    reminders: int
    due_at: int | None
    planned_at: int
    ring_id: str | None
    ring_through: int | None
    leased_at: int | None
    extras: str | None
    retired_at: int | None


class RingRow(NamedTuple):
    seq: int
    id: str
    machine: str
    agent: str
    at: int
    ok: bool
    answer: str
    is_test: bool


class TokenRow(NamedTuple):
    digest: str
    purpose: Purpose
    subject: str
    expires_at: int


class AuditRow(NamedTuple):
    seq: int
    at: int
    actor: str
    via: str | None
    action: str
    machine: str | None
    detail: str
    keep_until: int | None


class AlertHookRow(NamedTuple):
    host: str
    url: str
    secret: str
    checked_at: int | None
    told: str
    told_at: int | None
    answer: str | None
    is_failing: bool
    kind: str
    extras: str | None
    tried_at: int | None
    failing_since: int | None


class MailRow(NamedTuple):
    """A row of `assistant_mail` without its sealed item, which is large and seldom needed."""

    seq: int
    id: str
    folder: Folder
    sender: str
    recipient: str
    forwarded_by: str | None
    link: str
    thread: str
    participants: str
    reply_to: str | None
    sent_at: int
    kept_at: int
    bytes: int
    state: Literal["held", "delivered", "refused", "expired"] | None
    reason: str | None
    is_unread: bool


class ClientRow(NamedTuple):
    id: str
    name: str
    redirect_uris: str
    secret: str | None
    registered_at: int
    was_allowed: bool


class SignInRow(NamedTuple):
    id: str
    name: str
    client: str | None
    redirect_uri: str | None
    challenge: str | None
    made_at: int
    issued_at: int | None
    used_at: int | None
    expires_at: int
