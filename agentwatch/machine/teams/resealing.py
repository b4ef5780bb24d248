"""Sealing queued items again, under the same ids, when the machine's token or the team's mail key has changed."""

from agentwatch.machine.machine import Machine
from agentwatch.machine.store import outbox
from agentwatch.wire import routes
from agentwatch.wire.items import revised, seal, unseal
from agentwatch.wire.routes import Route
from agentwatch.wire.teams.team import Team


def refresh(machine: Machine, team: Team) -> bool:
    """Call in a transaction. Return whether any item has changed."""
    has_changed, credentials = False, team.credentials(machine.party())
    assert team.charter is not None
    for queued in outbox.pending(machine.store):
        sealed = outbox.post_of(machine.store, queued).item
        if queued.type not in (*routes.LETTERS, *routes.TO_A_CHANNEL) or Route.of(sealed).team != team.root:
            continue
        item = unseal(sealed, machine.keys)
        is_for_the_team = queued.type in routes.TO_A_CHANNEL and team.may_be_sealed_to
        keys = team.charter.mail_keys if is_for_the_team else item.recipient_keys
        is_outdated = (
            "member" in item.body and item.body.child("member").text("membership") != credentials["membership"]
        )
        if is_outdated or keys != item.recipient_keys:
            outbox.replace(machine.store, queued.id, seal(revised(item, keys, {"member": credentials}), machine.keys))
            has_changed = True
    return has_changed
