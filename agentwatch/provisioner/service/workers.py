"""Several processes on one listening socket. One that dies is replaced, and none outlives its supervisor."""

import multiprocessing
import os
import signal
import socket
import sys
import threading
import time
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess

from agentwatch import logs
from agentwatch.errors import AgentwatchError
from agentwatch.provisioner.service import server
from agentwatch.provisioner.service.server import STOP_SIGNALS, Options

_PAUSE_SECONDS = 1  # Before a replacement, which may fail for the same reason.


def supervise(count: int, options: Options, listener: socket.socket) -> None:
    """Return once a signal has stopped them all."""
    for stop in STOP_SIGNALS:
        signal.signal(stop, _stop)
    workers: list[BaseProcess] = []
    try:
        while True:
            while len(workers) < count:
                # Not forked: the database's driver has run here, and on macOS it does not survive that.
                workers.append(multiprocessing.get_context("spawn").Process(target=_work, args=(options, listener)))
                workers[-1].start()
            wait([worker.sentinel for worker in workers])
            time.sleep(_PAUSE_SECONDS)
            for worker in [worker for worker in workers if not worker.is_alive()]:
                logs.warning("worker_died", worker=worker.pid, status=worker.exitcode)
                workers.remove(worker)
    except KeyboardInterrupt:
        pass
    finally:
        listener.close()
        running = [worker for worker in workers if worker.is_alive()]
        for worker in running:
            worker.terminate()
        for worker in running:
            worker.join()


def _stop(number: int, frame: object) -> None:
    for stop in STOP_SIGNALS:  # systemd signals the whole group, and people press Ctrl-C twice.
        signal.signal(stop, signal.SIG_IGN)
    raise KeyboardInterrupt


def _work(options: Options, listener: socket.socket) -> None:
    logs.start()
    threading.Thread(target=_stop_with_supervisor, daemon=True).start()
    try:
        server.serve(options, listener)
    except AgentwatchError as error:
        logs.failure("start", error)
        sys.exit(error.status)


def _stop_with_supervisor() -> None:
    supervisor = multiprocessing.parent_process()
    assert supervisor is not None
    supervisor.join()
    os.kill(os.getpid(), signal.SIGTERM)
