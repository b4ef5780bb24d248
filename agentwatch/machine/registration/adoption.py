"""Making an empty home the machine of an identity."""

from agentwatch import errors, limits, statefile
from agentwatch.machine.state import lock
from agentwatch.machine.state.home import Home
from agentwatch.machine.state.identity import Identity, given
from agentwatch.machine.state.settings import Registration, Settings
from agentwatch.machine.state.teamfile import Teams
from agentwatch.machine.state.variables import IDENTITY
from agentwatch.times import system_clock
from agentwatch.wire.keys import SecretKeys
from agentwatch.wire.teams.team import Joining, Team


def adopt(home: Home) -> None:
    """If an identity is given, give the home its name and address. The keys stay out: sandboxes are snapshotted."""
    identity = given(home.environ)
    if identity is None or _is_adopted(home, identity):
        return
    with lock.held(home.lock, "identity", limits.LOCK_WAIT):
        if not _is_adopted(home, identity):
            from agentwatch.machine.registration import renaming  # It loads the store, which most hooks never need.

            if former_name := renaming.former_name(home, identity.settings.machine):
                renaming.set_aside(home, former_name, system_clock())
            if identity.kept_token:
                _keep_token(home, identity.keys, identity.kept_token)
            fingerprint = identity.keys.public.fingerprint
            Registration(identity.provisioner_id, fingerprint, approved=True, is_by_identity=True).write(home)
            statefile.write(home.gateway if identity.is_tunnel else home.mailbox, identity.settings._asdict())


def _keep_token(home: Home, keys: SecretKeys, sealed: bytes) -> None:
    teams = Teams(home.teams, keys)
    teams.put(Team(Joining.unseal(sealed, keys)))
    teams.save()


def _is_adopted(home: Home, identity: Identity) -> bool:
    settings, registration = Settings.read(home), Registration.read(home)  # The reverse of the order of writing.
    is_in_use = bool(registration or settings or home.identity_key.exists())
    if is_in_use and not (registration and registration.fingerprint == identity.keys.public.fingerprint):
        raise errors.BadIdentity(
            f"The identity is that of {identity.settings.machine}, but {home.root} is the home of another key.",
            f"Unset {IDENTITY.name} and {IDENTITY.file_name}, or set AGENTWATCH_HOME to an empty folder.",
        )
    return bool(settings and registration)
