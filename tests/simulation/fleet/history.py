"""What really happened in a fleet. It is learnt only by looking: at what commands print, and into the databases."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from agentwatch import limits

NEVER = -1
_UNKNOWN_ENDING = "a new server did not know of a revocation or a suspension after its backup"
TEXT = re.compile(r"<(?:mail|post|job|result|reason) \d+>")


class Row(NamedTuple):
    """A message in a store."""

    id: str
    agent: str
    folder: str
    state: str
    reason: str | None
    sent_at: int
    text: str
    has_notice: bool


@dataclass(eq=False)
class Token:
    id: str
    secret: str = field(repr=False)
    expires_at: int | None = None
    ended_at: int | None = None
    suspended_at: int | None = None
    forgotten_ending: int | None = None  # A new server lacked it.
    is_unknown: bool = False  # To the provisioner's charter.
    was_suspended: bool = False
    is_in_doubt: bool = False  # Its owner began to revoke it.
    mail_keys: set = field(default_factory=set, repr=False)  # The team's that a charter has sealed to it.

    def stopped_at(self, now):
        times = (self.expires_at, self.ended_at, self.suspended_at)
        return min((at for at in times if at is not None and at <= now), default=None)

    def has_ever_stopped(self, now):
        return self.was_suspended or self.forgotten_ending is not None or self.stopped_at(now) is not None


@dataclass(eq=False)
class Party:
    """A machine with one key, or the assistant. Each time is the latest at which that was so."""

    name: str | None  # A VM has none until it has joined.
    tokens: list = field(default_factory=list, repr=False)  # Those that it was given for the team, the newest last.
    is_vm: bool = False
    has_vanished: bool = False
    revoked_at: int | None = None
    ran_at: int = NEVER  # A command with no fault.
    lost_at: int = NEVER  # Its home went back in time, or its run ended.
    absent_at: int = NEVER  # It may have had no seat, or has changed its token.
    rows: list = field(default_factory=list, repr=False)

    def shut_out_at(self, now):
        """Since when its key or every one of its tokens has stopped working."""
        stops = [token.stopped_at(now) for token in self.tokens]
        times = [self.revoked_at, max(stops) if stops and None not in stops else None]
        return min(filter(None, times), default=None)

    def is_there(self, now):
        """Whether it still runs commands, and they have to work."""
        has_stopped = any(token.is_unknown or token.stopped_at(now) for token in self.tokens[-1:])
        return not (self.has_vanished or self.revoked_at or has_stopped)


class Agent(NamedTuple):
    party: Party
    name: str

    def __repr__(self):
        return f"{self.party.name}/{self.name}"

    def row(self, letter, folder):
        place = (letter.text, self.name, folder)
        return next((row for row in self.party.rows if (row.text, row.agent, row.folder) == place), None)


@dataclass(eq=False)
class Letter:
    """A mail, a post, a job, a result or a failure's reason. Its text is unique."""

    kind: str
    text: str
    sender: Agent
    recipient: Agent | None  # A post and a job have none.
    born_at: int
    thread: set = field(repr=False)  # Whoever has written or been written to in it. Its letters share this.
    is_over_a_link: bool = False
    job: "Letter | None" = field(default=None, repr=False)  # That it is about.
    id: str | None = None
    expires_at: int = 0
    is_accepted: bool = False
    held_at: int | None = None  # When the provisioner first had it.
    dropped_at: int = NEVER  # A restore took it from the provisioner.
    stored_by: set = field(default_factory=set)


class History:
    def __init__(self, now):
        self.now, self.restored_at = now, NEVER
        self.began_at = now  # The latest command. Its answers may have taken days.
        self.letters, self.parties, self.tokens = {}, [], []
        self.outcomes, self.excuses, self.is_strict = Counter(), Counter(), False
        self.has_forked = False  # Two charters had one number, since the provisioner and the owner both went back.
        self._held_at, self._held_now, self._seats, self._charters = {}, set(), {}, {}

    def write(self, kind, sender, recipient=None, thread=None, **facts):
        thread = set() if thread is None else thread
        thread.update(filter(None, (sender, recipient)))
        letter = Letter(kind, f"<{kind} {len(self.letters)}>", sender, recipient, self.now, thread, **facts)
        letter.expires_at = self.now + limits.HOLD
        return self.letters.setdefault(letter.text, letter)

    def every(self, kind):
        return [letter for letter in self.letters.values() if letter.kind == kind]

    def named_in(self, output):
        return [self.letters[text] for text in TEXT.findall(output)]

    def is_held(self, letter):
        return letter.id in self._held_now

    def has_expired(self, letter):
        return self.now >= letter.expires_at

    def is_lost_with_its_sender(self, letter):
        """The provisioner never had it or lost it in a restore, and its sender cannot post it again."""
        sender, needed_at = letter.sender.party, max(letter.born_at, letter.dropped_at)
        is_missing = letter.held_at is None or letter.dropped_at != NEVER
        cannot_post = not sender.is_there(self.now) and sender.absent_at >= needed_at
        return is_missing and (cannot_post or sender.lost_at >= letter.born_at)

    def excuse(self, reasons):
        """Count the first of the named reasons that holds. Return whether any does."""
        name = next((name for name, holds in reasons.items() if holds and not self.is_strict), None)
        self.excuses.update([name] if name else [])
        return name is not None

    def note_time(self, now):
        self.now = now
        for party in self.parties:
            is_stopped = any(token.is_in_doubt or token.stopped_at(now) for token in party.tokens)
            may_be_unseated = party.ran_at <= max(self.restored_at, now - limits.MEMBER_IDLE)
            if is_stopped or not party.is_there(now) or (party.is_vm and may_be_unseated):
                party.absent_at = now

    def look_at_the_provisioner(self, provisioner, *, is_restored=False):
        held = {id for (id,) in provisioner.query("SELECT item_id FROM entries WHERE size > 0")}
        self._held_at = dict.fromkeys(held, self.now) | self._held_at
        if is_restored:
            self.restored_at = self.now
            for letter in self.letters.values():
                if letter.id in self._held_now - held:
                    letter.dropped_at = self.now
        self._held_now = held
        self._look_at_the_teams(provisioner)
        self._date_holds()

    def forget_endings(self, provisioner):
        """After a restore on a new server, which knows only what its backup has."""
        states = provisioner.query("SELECT id, ended_at, is_suspended FROM team_tokens")
        ended, suspended = ({row[0] for row in states if row[column]} for column in (1, 2))
        revoked = {name for (name,) in provisioner.query("SELECT machine FROM boxes WHERE ended IS NOT NULL")}
        for token in self.tokens:
            if self.excuse({_UNKNOWN_ENDING: token.ended_at and token.id not in ended}):
                token.ended_at, token.is_in_doubt, token.forgotten_ending = None, True, token.ended_at
            self.excuse({_UNKNOWN_ENDING: token.suspended_at and token.id not in suspended})
            token.suspended_at = (token.suspended_at or self.now) if token.id in suspended else None
        for party in self.parties:
            self.excuse({_UNKNOWN_ENDING: party.revoked_at and party.name not in revoked})
            party.revoked_at = (party.revoked_at or self.now) if party.name in revoked else None

    def look_at(self, party, rows):
        party.rows = rows
        for row in rows:
            letter = self.letters[row.text]
            letter.id = letter.id or row.id
            if row.folder == "in":
                letter.stored_by.add(Agent(party, row.agent))
            elif row.folder == "out":  # A frozen machine's clock dates it earlier.
                letter.expires_at = min(letter.expires_at, row.sent_at + limits.HOLD)
        self._date_holds()

    def _look_at_the_teams(self, provisioner):
        endings = dict(provisioner.query("SELECT id, ended_at FROM team_tokens"))
        for token in self.tokens:
            token.is_unknown = token.id not in endings
            token.ended_at = token.ended_at or (self.now if endings.get(token.id) else None)
        for name, number, hash in provisioner.query("SELECT name, number, hash FROM teams"):
            self.has_forked |= self._charters.setdefault((name, number), hash) != hash
        seats = dict(provisioner.query("SELECT machine, token FROM members"))
        for party in self.parties:
            if self._seats.get(party.name) not in (None, seats.get(party.name)):
                party.absent_at = self.now
        self._seats = seats

    def _date_holds(self):
        for letter in self.letters.values():
            letter.held_at = self._held_at.get(letter.id)
