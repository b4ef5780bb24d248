"""Private, reliable mail for AI agents. The names here are the Python API; every module below is internal."""

TYPE_CHECKING = False  # Not from `typing`, which `--version` and a hook would have to load.
if TYPE_CHECKING:
    from agentwatch.errors import AgentwatchError as Error
    from agentwatch.machine.mailbox import Mailbox
    from agentwatch.machine.records import Agent, Attachment, Delivery, Envelope, Mail, Sent, Status
    from agentwatch.machine.taken_job import Job

__all__ = ["Agent", "Attachment", "Delivery", "Envelope", "Error", "Job", "Mail", "Mailbox", "Sent", "Status"]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'agentwatch' has no attribute {name!r}")
        from agentwatch import errors
        from agentwatch.machine import mailbox, records

        classes = {"Error": errors.AgentwatchError, "Job": mailbox.Job, "Mailbox": mailbox.Mailbox}
        return classes.get(name) or getattr(records, name)
