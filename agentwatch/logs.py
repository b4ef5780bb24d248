"""A service's log: one JSON object on each line of stderr."""

import json
import logging

from agentwatch.errors import AgentwatchError
from agentwatch.times import SECOND, rfc3339

_log = logging.getLogger("agentwatch")


def start() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Lines())
    # Libraries stay at WARNING: below it, httpx logs each URL, and the path of a doorbell's may be a secret.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    _log.setLevel(logging.INFO)


def info(event: str, **facts: object) -> None:
    _log.info(event, extra={"facts": facts})


def warning(event: str, **facts: object) -> None:
    _log.warning(event, extra={"facts": facts})


def failure(work: str, error: Exception) -> None:
    """Log an error, with a traceback only for a bug."""
    if isinstance(error, AgentwatchError):
        _log.error("failure", extra={"facts": {"work": work} | error.to_json()})
    else:
        _log.error("failure", extra={"facts": {"work": work}}, exc_info=error)


class _Lines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {"time": rfc3339(int(record.created * SECOND)), "level": record.levelname.lower(), "pid": record.process}
        if record.name == _log.name:
            line |= {"event": record.msg, **record.__dict__["facts"]}
        else:
            line |= {"event": "library", "source": record.name, "message": record.getMessage()}
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line, default=str)
