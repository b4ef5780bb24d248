"""Making an empty home the machine of an identity."""

from collections.abc import Mapping

from agentwatch import errors, limits, statefile
from agentwatch.machine.state import lock
from agentwatch.machine.state.home import Home
from agentwatch.machine.state.identity import FILE_VARIABLE, VARIABLE, Identity, given
from agentwatch.machine.state.settings import Registration, Settings
from agentwatch.times import system_clock


def adopt(home: Home, environ: Mapping[str, str]) -> None:
    """If an identity is given, give the home its name and address. The keys stay out: sandboxes are snapshotted."""
    identity = given(environ)
    if identity is None or _is_adopted(home, identity):
        return
    with lock.held(home.lock, "identity", limits.LOCK_WAIT):
        if not _is_adopted(home, identity):
            from agentwatch.machine.registration import renaming  # Late, since it imports the store.

            if former_name := renaming.former_name(home, identity.settings.machine):
                renaming.set_aside(home, former_name, system_clock())
            fingerprint = identity.keys.public.fingerprint
            Registration(identity.provisioner_id, fingerprint, approved=True, is_by_identity=True).write(home)
            statefile.write(home.gateway if identity.is_tunnel else home.mailbox, identity.settings._asdict())


def _is_adopted(home: Home, identity: Identity) -> bool:
    settings, registration = Settings.read(home), Registration.read(home)  # The reverse of the order of writing.
    is_in_use = bool(registration or settings or home.identity_key.exists())
    if is_in_use and not (registration and registration.fingerprint == identity.keys.public.fingerprint):
        raise errors.BadIdentity(
            f"The identity is that of {identity.settings.machine}, but {home.root} is the home of another key.",
            f"Unset {VARIABLE} and {FILE_VARIABLE}, or set AGENTWATCH_HOME to an empty folder.",
        )
    return bool(settings and registration)
