"""A queue's page, with its doorbell."""

from functools import partial

from sqlalchemy import Connection
from starlette.responses import Response

from agentwatch import errors
from agentwatch.provisioner.admin import attention, summaries
from agentwatch.provisioner.channels import channels, queue_state
from agentwatch.provisioner.dashboard import subjects
from agentwatch.provisioner.dashboard.acting import MISTAKES, count_in, if_shown, operator
from agentwatch.provisioner.dashboard.doorbells import WORDS, Place
from agentwatch.provisioner.service.context import ServiceContext
from agentwatch.provisioner.teams import teams
from agentwatch.provisioner.webhooks import doorbell_config, doorbell_state
from agentwatch.web.visit import Visit
from agentwatch.wire.names import Address, channel_address


async def show(context: ServiceContext, visit: Visit, error: errors.AgentwatchError | None = None) -> Response:
    address = _address(visit)

    def page(db: Connection) -> Response:
        teams.require(db, address.machine)
        queue, concerns = queue_state.require_queue(db, address), attention.concerns(db, context.paths, visit.now)
        return visit.page(
            "queue.html",
            error,
            shown={
                "doorbell": subjects.queue_doorbell(address).state(db),
                "budget": subjects.queue_budget(address).state(db),
            },
            queue=queue,
            counts=channels.summary(db, queue, visit.now),
            concerns=[found for found in concerns if (found.team, found.queue) == address],
            doorbell=doorbell_state.find(db, address),
            rings=summaries.last_rings(db, *address),
            **WORDS,
        )

    return await context.writer.read(page)


async def set_budget(context: ServiceContext, visit: Visit) -> Response:
    address = _address(visit)

    def change(db: Connection) -> str:
        runs, rings = count_in(visit, "runs", "runs"), count_in(visit, "rings_per_hour", "rings")
        doorbell_config.set_budget(db, address, runs, rings, operator(visit))
        return doorbell_config.budget_words(queue_state.require_queue(db, address))

    try:
        budget = await context.writer.write(if_shown(visit, subjects.queue_budget(address), change))
    except MISTAKES as error:
        return await show(context, visit, error)
    return visit.redirect(_path(address), f"Set the budget to {budget}.")


def doorbell_place(context: ServiceContext, visit: Visit) -> Place:
    address = _address(visit)
    return Place(address, subjects.queue_doorbell(address), _path(address), partial(show, context, visit))


def _address(visit: Visit) -> Address:
    return channel_address(f"{visit.path_params['name']}/{visit.path_params['queue']}")


def _path(address: Address) -> str:
    return f"/teams/{address.machine}/queues/{address.agent}"
