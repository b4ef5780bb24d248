"""Records the access that has been withdrawn, so that restoring an older database cannot bring it back.

The data folder keeps a record of it, since a restore often follows the database's loss. The record only grows, and
whatever it has that the database lacks is taken away again.
"""

from pathlib import Path
from typing import NamedTuple

from sqlalchemy import Connection, delete, func, select

from agentwatch import statefile
from agentwatch.errors import Damaged
from agentwatch.provisioner.admin import team_withdrawals
from agentwatch.provisioner.admin.team_withdrawals import TeamWithdrawals
from agentwatch.provisioner.assistant import links, party, sign_ins
from agentwatch.provisioner.core import settings, tokens
from agentwatch.provisioner.core.audit import Actor
from agentwatch.provisioner.machines import machines
from agentwatch.provisioner.mail import boxes
from agentwatch.provisioner.storage import tables
from agentwatch.provisioner.storage.rows import SignInRow, all_rows
from agentwatch.wire.encoding import Json
from agentwatch.wire.fields import UNICODE, Fields
from agentwatch.wire.keys import PublicKeys

FILES = "withdrawals-*.json"  # One for each provisioner's id.

_SETS_OF_IDS = ("ended_links", "ended_tokens", "tokens")
_MOST = 10**6


class EndedKey(NamedTuple):
    machine: str
    public_keys: str
    why: str


class Withdrawals(NamedTuple):
    known_since: int = 0  # After a restore that found no record, what came before it is not known.
    password: tuple[int, str] = (0, "")  # When the latest was set, and its hash.
    ended_keys: frozenset[EndedKey] = frozenset()
    ended_links: frozenset[str] = frozenset()  # The assistant's. Machines keep their own.
    ended_tokens: frozenset[str] = frozenset()
    tokens: frozenset[str] = frozenset()  # Those that work. One that has left the database has ended.
    teams: TeamWithdrawals = TeamWithdrawals()

    def then(self, later: "Withdrawals") -> "Withdrawals":
        ended_tokens = self.ended_tokens | (self.tokens - later.tokens)
        return Withdrawals(
            self.known_since,
            max(self.password, later.password),
            frozenset({key.public_keys: key for key in (*later.ended_keys, *self.ended_keys)}.values()),
            self.ended_links | later.ended_links,
            ended_tokens,
            later.tokens - ended_tokens,
            self.teams.then(later.teams),
        )


def are_known_since(backup: Connection, folder: Path) -> bool:
    recorded = _read(folder, settings.get(backup, "id"))
    return recorded is not None and recorded.known_since <= (backup.scalar(select(func.max(tables.audit.c.at))) or 0)


def are_in_sync(db: Connection, folder: Path) -> bool:
    recorded, present = _read(folder, settings.get(db, "id")), _in(db)
    if recorded is None:
        return is_blank(db)
    standing_links = links.ids(db, ended=False)
    return (
        (recorded.password, recorded.ended_keys, recorded.tokens)
        == (present.password, present.ended_keys, present.tokens)
        and recorded.ended_links >= present.ended_links
        and not recorded.ended_links & standing_links
        and recorded.teams.agrees_with(present.teams)
    )


def sync(db: Connection, folder: Path, by: Actor, *, has_gap: bool = False) -> None:
    """Reconcile the file and the database. `db` is a writing transaction with no scope, which also guards the file."""
    id = settings.identity(db)
    recorded, path = _read(folder, id), _path(folder, id)
    if recorded is None and path.exists():
        path.rename(path.with_suffix(".damaged"))
    present = _in(db)
    withdrawn = (recorded or Withdrawals()).then(present)
    _enforce(db, withdrawn, present, by)
    withdrawn = withdrawn._replace(teams=withdrawn.teams.then(team_withdrawals.in_database(db)))
    statefile.write(path, _to_json(withdrawn._replace(known_since=by.now) if has_gap else withdrawn))


def void_allowances(db: Connection, folder: Path, by: Actor) -> None:
    """For a database that was just restored, before `sync` records its teams as the allowed ones."""
    if recorded := _read(folder, settings.get(db, "id")):
        team_withdrawals.void_allowances(db, recorded.teams, by)


def is_blank(db: Connection) -> bool:
    """Whether nobody has ever served from the database or changed it."""
    return settings.get(db, "id") is None and db.execute(select(tables.audit).limit(1)).first() is None


def _enforce(db: Connection, withdrawn: Withdrawals, present: Withdrawals, by: Actor) -> None:
    """Withdraw again whatever still works in this database, whose own withdrawals are `present`."""
    if withdrawn.password > present.password:
        settings.put(db, "password_set_at", str(withdrawn.password[0]))
        settings.put(db, "password", withdrawn.password[1])
        for purpose in (tokens.SESSION, tokens.SETUP):
            tokens.void_all(db, purpose)
    for key in sorted(withdrawn.ended_keys - present.ended_keys):
        _end_again(db, key, by)
    links.end_unsigned(db, withdrawn.ended_links, by.now)
    revived = withdrawn.ended_tokens & present.tokens
    for sign_in in all_rows(SignInRow, db.execute(select(tables.sign_ins).where(tables.sign_ins.c.id.in_(revived)))):
        sign_ins.end(db, sign_in, by, "revoked again")
    db.execute(delete(tables.passes).where(tables.passes.c.digest.in_(revived)))
    team_withdrawals.enforce(db, withdrawn.teams, by)


def _in(db: Connection) -> Withdrawals:
    box, token = tables.boxes.c, tables.passes.c
    ended = db.execute(select(box.machine, box.public_keys, box.ended).where(box.ended.is_not(None)))
    for_metrics = db.scalars(select(token.digest).where(token.purpose == tokens.METRICS)).all()
    return Withdrawals(
        password=(int(settings.get(db, "password_set_at") or 0), settings.get(db, "password") or ""),
        ended_keys=frozenset(EndedKey(*row) for row in ended),
        ended_links=links.ids(db, ended=True),
        tokens=frozenset((*for_metrics, *db.scalars(select(tables.sign_ins.c.id)))),
        teams=team_withdrawals.in_database(db),
    )


def _end_again(db: Connection, key: EndedKey, by: Actor) -> None:
    keys = PublicKeys.parse(key.public_keys)
    box = boxes.find(db, keys.fingerprint)
    if box is None:  # It came after the backup, and must not register anew.
        boxes.create(db, key.machine, keys)
    elif keys.fingerprint == party.fingerprint(db):
        party.forget(db, by.now)
    elif not box.ended and key.why == "revoked":
        machines.revoke(db, box.machine, by)
    elif not box.ended:
        machines.take_key_away(db, box.machine, by.now)
    boxes.end(db, keys.fingerprint, "revoked" if key.why == "revoked" else "key_changed")


def _path(folder: Path, id: str) -> Path:
    return folder / FILES.replace("*", id)


def _read(folder: Path, id: str | None) -> Withdrawals | None:
    """Read the file, or return None. A damaged one is moved aside, and written anew from the database."""
    try:
        return statefile.read(_path(folder, id), _from_json, "") if id else None
    except Damaged:
        return None


def _to_json(withdrawn: Withdrawals) -> Json:
    set_at, password = withdrawn.password
    return {
        "known_since": withdrawn.known_since,
        "password_set_at": set_at,
        "password": password,
        "ended_keys": [key._asdict() for key in sorted(withdrawn.ended_keys)],
        **{name: sorted(getattr(withdrawn, name)) for name in _SETS_OF_IDS},
        **withdrawn.teams.to_json(),
    }


def _from_json(fields: Fields) -> Withdrawals:
    return Withdrawals(
        fields.number("known_since"),
        (fields.number("password_set_at"), fields.text("password")),
        frozenset(EndedKey(*map(key.text, EndedKey._fields)) for key in fields.children("ended_keys")),
        teams=TeamWithdrawals.from_json(fields),
        **{name: frozenset(fields.texts(name, UNICODE, _MOST)) for name in _SETS_OF_IDS},
    )
