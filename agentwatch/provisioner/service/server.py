"""One process of the service: the routes and the background work, on one event loop."""

import asyncio
import gc
import resource
import signal
import socket
from contextlib import closing
from typing import NamedTuple

import uvicorn
from starlette.applications import Starlette

from agentwatch import limits, logs
from agentwatch.provisioner.assistant.runner import AssistantRunner
from agentwatch.provisioner.core.paths import DataPaths
from agentwatch.provisioner.core.vault import Vault
from agentwatch.provisioner.dashboard.site import Dashboard
from agentwatch.provisioner.service.api import Api
from agentwatch.provisioner.service.background import BackgroundJobs, forever
from agentwatch.provisioner.service.connections import HttpToolsConnection
from agentwatch.provisioner.service.connector_gate import ConnectorGate, Loader
from agentwatch.provisioner.service.context import ServiceContext
from agentwatch.provisioner.service.downloads import Downloads
from agentwatch.provisioner.service.gate import Gate
from agentwatch.provisioner.service.metrics import Metrics
from agentwatch.provisioner.service.polls import Polls
from agentwatch.provisioner.service.ringer import Ringer
from agentwatch.provisioner.service.tls import Certificate
from agentwatch.provisioner.storage.opening import open_database
from agentwatch.provisioner.storage.writer import Writer
from agentwatch.provisioner.webhooks.client import WebhookClient
from agentwatch.release.shelf import Shelf
from agentwatch.times import Clock
from agentwatch.version import VERSION
from agentwatch.web.connections import server_config

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_YOUNG_OBJECTS = 20_000  # More than a group of requests has at once, so that few collections run.


class Options(NamedTuple):
    paths: DataPaths
    certificate: Certificate | None
    proxies: list[str]  # Whose X-Forwarded-For and X-Forwarded-Proto are believed.
    origins: list[str]  # From which /mcp may be called, besides those that need no setting.
    clock: Clock
    load_connector: Loader


def serve(options: Options, listener: socket.socket) -> None:
    """Run the service, and return after a clean stop."""
    _allow_more_files()
    with closing(open_database(options.paths.database)) as database:
        vault, shelf = Vault(options.paths.vault_key), Shelf(options.paths.releases)
        context = ServiceContext(
            Writer(database), vault, shelf, WebhookClient(vault, options.clock), options.clock, options.paths
        )
        service = _Service(context, options)
        for stop in STOP_SIGNALS:  # uvicorn raises the signal again once it has stopped cleanly.
            signal.signal(stop, service.handle_exit)
        service.run([listener])


def _allow_more_files() -> None:
    """Each long poll and each ring is an open file, and a process often starts with room for only 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = limits.OPEN_FILES if hard == resource.RLIM_INFINITY else hard
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


class _Service(uvicorn.Server):
    def __init__(self, context: ServiceContext, options: Options) -> None:
        self._certificate = certificate = options.certificate
        self._loaded = certificate and certificate.changed_at()
        self._polls = Polls()
        metrics = Metrics(context, self._polls)
        self._ringer, self._jobs = Ringer(context, metrics), BackgroundJobs(context, self._polls)
        self._runner = AssistantRunner(context, self._polls, self._ringer.nudge)
        self._tasks: list[asyncio.Task[None]] = []
        dashboard, connector_gate = (
            Dashboard(context, self._runner),
            ConnectorGate(context, self._runner, options.load_connector, options.origins),
        )
        sites = (
            Api(context, self._polls, self._ringer),
            Downloads(context, dashboard.front_page),
            metrics,
            connector_gate,
            dashboard,
        )
        routes = [route for site in sites for route in site.routes()]
        app = Starlette(routes=routes)
        app.router.redirect_slashes = False  # That redirect would be built from the Host header.
        super().__init__(
            server_config(
                Gate(app, context, metrics),
                HttpToolsConnection,
                forwarded_allow_ips=options.proxies,
                ssl_certfile=certificate and str(certificate.chain),
                ssl_keyfile=certificate and str(certificate.key),
                ssl_ciphers="ECDHE+AESGCM:ECDHE+CHACHA20",  # For TLS 1.2. Older uvicorns default to weak ones.
            )
        )

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        jobs = self._jobs
        steps = [self._ringer.step, self._runner.step]
        steps += [jobs.follow_up, jobs.sweep, jobs.warn, jobs.alert, jobs.follow_others]
        steps += [jobs.sync_withdrawals]
        steps += [self._renew_certificate] if self._certificate else []
        self._tasks = [asyncio.create_task(forever(step)) for step in steps]
        gc.freeze()  # The collector would go through every module's objects again and again, and stop all requests.
        gc.set_threshold(_YOUNG_OBJECTS)
        logs.info("started", version=VERSION)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._polls.close()  # Or the stop would wait for each of them.
        self._ringer.close()
        await super().shutdown(sockets)
        for task in self._tasks:
            task.cancel()
        await self._ringer.drain()
        logs.info("stopped")

    async def _renew_certificate(self) -> None:
        """Reload the certificate when its files change, so that a renewal needs no restart."""
        assert self._certificate is not None
        assert self.config.ssl is not None
        if (changed_at := self._certificate.changed_at()) != self._loaded:
            self._certificate.check()
            self._certificate.load_into(self.config.ssl)
            self._loaded = changed_at
            logs.info("certificate_loaded")
        await asyncio.sleep(1)
