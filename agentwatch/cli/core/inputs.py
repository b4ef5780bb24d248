"""Texts that come from a flag, a file or stdin."""

import os
import select
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import IO

from agentwatch import files, limits
from agentwatch.cli.core import values
from agentwatch.errors import BadText, TextTooLarge, TooLarge, Usage

_MOST_INPUT = 2 * limits.TEXT_BYTES + 2  # The longest text that fits, in UTF-16 with its byte order mark.
_PIECE_BYTES = 64 * limits.KIB
_WRITER_WAIT = 0.5  # Seconds. A shell starts both ends of a pipe at once, so the text may be a moment late.


def mail_text(text: str | None, file: str | None) -> str:
    if text is not None and file is None:
        return argument(text, "--text")
    if file is not None and text is None:
        return read_text(file)
    raise Usage("Give the text once: with --text TEXT, or with --text-file FILE.", "--text-file - reads stdin.")


def newline_note(text: str | None) -> str | None:
    """A note for a --text that has a backslash and an n, unless it has real line breaks too."""
    if text is None or "\\n" not in text or "\n" in text:
        return None
    return r"The text's \n stays a backslash and an n. For a newline, use --text-file - or, in bash, --text $'a\nb'."


def read_text(file: str) -> str:
    """The text of a file, or of stdin for `-`. Endless input is cut off, and refused."""
    return _decoded(read_bytes(file, _MOST_INPUT, TextTooLarge()), "stdin" if file == "-" else file)


def read_bytes(file: str, most: int, too_large: TooLarge) -> bytes:
    if file == "-":
        if sys.stdin is None or sys.stdin.isatty():
            raise BadText("Nothing is piped into stdin.", "Pipe the text in, or use a here-document: <<'EOF'")
        return _joined(_pieces(sys.stdin.buffer), most, too_large)
    try:
        return _joined(files.pieces_of(values.path(file), _PIECE_BYTES), most, too_large)
    except OSError as error:
        hint = error.hint if isinstance(error, files.NotAFile) else "Check the file's name."
        raise BadText(f"Cannot read {file}: {error.strerror}.", hint) from error


def stdin_pieces() -> Iterator[bytes]:
    """Nothing, if stdin is closed or a terminal."""
    return iter(()) if sys.stdin is None or sys.stdin.isatty() else _pieces(sys.stdin.buffer)


def is_piped(patience: float = _WRITER_WAIT) -> bool:
    """Whether stdin has bytes to give. None is read, and a pipe that nobody writes to is given up on."""
    import fcntl
    import termios

    with suppress(OSError, ValueError):
        if sys.stdin and not sys.stdin.isatty() and select.select([sys.stdin], [], [], patience)[0]:
            return any(fcntl.ioctl(sys.stdin, termios.FIONREAD, bytes(4)))
    return False


def read_secret(file: str, flag: str = "The flag") -> str:
    """As `read_text`, but no error quotes `file`, since a user may have typed the secret itself there."""
    if file == "-" and (sys.stdin is None or sys.stdin.isatty()):
        raise BadText("Nothing is piped into stdin.", 'To keep it out of the history: read -rs S; echo "$S" | ...')
    if file != "-" and not os.path.exists(values.path(file)):  # noqa: PTH110 (pathlib's raises for a long name)
        raise BadText(f"{flag} names no file.", "Give the name of a file, not what it holds, or - for stdin.")
    try:
        return read_text(file)
    except TooLarge:
        raise BadText("The file is far too long to be a secret.", "Check the file's name.") from None


def _pieces(stream: IO[bytes]) -> Iterator[bytes]:
    while True:
        try:
            piece = os.read(stream.fileno(), _PIECE_BYTES)
        except BlockingIOError:  # On a pipe that does not block, a pause is not the end.
            select.select([stream], [], [])
            continue
        if not piece:
            return
        yield piece


def _joined(pieces: Iterator[bytes], most: int, too_large: TooLarge) -> bytes:
    data = bytearray()
    for piece in pieces:
        data += piece
        if len(data) > most:
            raise too_large
    return bytes(data)


def argument(text: str, name: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:  # Python kept the bytes that the locale could not read.
        return _decoded(os.fsencode(text), name)
    return text


def _decoded(data: bytes, source: str) -> str:
    try:
        return files.decode(data)
    except UnicodeDecodeError as error:
        encoding = "UTF-8" if error.encoding == "utf-8" else "UTF-16"
        raise BadText(
            f"{source} is not valid {encoding}: the byte at offset {error.start} is 0x{data[error.start]:02x}.",
            "Convert it, for example with iconv -f latin1 -t utf-8; send binary data with --attach FILE.",
        ) from error
