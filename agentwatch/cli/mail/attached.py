"""What --attach and --attach-name stand for."""

from itertools import chain

from agentwatch.cli.core import inputs
from agentwatch.cli.core.arguments import Arguments
from agentwatch.errors import BadAttachment, Usage
from agentwatch.machine.attachments.spool import Piped, Source


def sources(args: Arguments) -> list[Source]:
    """Call this before the text is read, since both may name stdin."""
    name, dashes = args.attach_name, args.attach.count(None)
    if dashes + (args.text_file == "-") > 1:
        raise Usage("stdin can be read only once.", "Give - to one --attach or to --text-file, and name the others.")
    if name is not None and not dashes:
        raise Usage("--attach-name names what --attach - reads.", "Add --attach -, or leave it out.")
    return [_piped(name) if path is None else path for path in args.attach]


def _piped(name: str | None) -> Piped:
    if name is None:
        raise Usage("What --attach - reads needs a name.", "Add one, such as --attach-name build.log.")
    if not name.strip() or "/" in name or "\\" in name:
        raise Usage(f"{name!r} is not a file's name.", "Give --attach-name one with no slash, such as build.log.")
    pieces = inputs.stdin_pieces()
    if not (first := next(pieces, b"")):  # The command before the pipe has probably failed.
        hint = "Pipe the file in, or check the command before the pipe. For an empty file: --attach /dev/null"
        raise BadAttachment("Nothing is piped into stdin.", hint)
    return Piped(name, chain([first], pieces))
