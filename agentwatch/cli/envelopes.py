"""Messages without their text: one line each, or one JSON object."""

from agentwatch.cli.console import counted, row, with_rest
from agentwatch.cli.lifecycle import Run
from agentwatch.machine.messages import COPY, OUT, Message, Page
from agentwatch.times import rfc3339
from agentwatch.wire.encoding import Json
from agentwatch.wire.exchange import Wake

_KIND_NAMES = {"assistant": "your assistant"}


def to_json(message: Message) -> Json:
    return {
        "id": message.id,
        "from": str(message.sender),
        "to": str(message.recipient),
        "kind": message.kind,
        "thread": message.thread,
        "sent_at": rfc3339(message.sent_at),
        "bytes": message.size,
        "state": message.state,
        "reply_to": message.place.reply_to,
        "forwarded_by": str(message.forwarded_by) if message.forwarded_by else None,
        "no_reply": message.extras.no_reply,
        "quiet": message.is_quiet,
        "attachments": [
            {
                "name": each.name,
                "bytes": each.size,
                "sha256": each.sha256,
                "expires_at": rfc3339(message.attached_until),
            }
            for each in message.extras.attachments
        ],
    }


def line(message: Message, *remarks: str | None) -> str:
    forwarded = f"forwarded by {message.forwarded_by}, not proven" if message.forwarded_by else None
    return row(
        message.id,
        f"from {message.sender}",
        f"to {message.recipient}",
        forwarded or _KIND_NAMES.get(message.kind, message.kind),
        rfc3339(message.sent_at),
        counted(message.size, "byte"),
        message.thread != message.id and f"thread {message.thread}",
        (attached := message.extras.attachments) and counted(len(attached), "attachment"),
        message.extras.no_reply and "no reply needed",
        *remarks,
    )


def state(message: Message) -> str:
    return "unread" if message.is_unread else message.state


def wake(message: Message) -> Wake:
    """The last that is known of what brings the recipient to a mail."""
    if message.folder == OUT and message.state == "queued":
        return Wake("none", "the provisioner does not hold the mail yet")
    if message.folder != COPY and message.wake and message.state in ("held", "delivered"):
        return message.wake
    return Wake("none", "")


def wake_words(wake: Wake) -> str:
    return wake.detail if wake.state == "none" else f"{wake.state}: {wake.detail}"


def show_listing(run: Run, page: Page, if_empty: str) -> None:
    lines = list(map(line, page.messages))
    record = {"messages": [to_json(message) for message in page.messages], "more": page.more, "synced": run.synced}
    run.console.show(record, with_rest(lines, page.more) or [if_empty])
