"""Attachments: files that travel beside the box, in chunks, under a key that only their letter holds.

libsodium's secretstream seals the chunks, so none can be dropped, repeated or moved. The letter also signs the size and
the hash, since every participant of a thread has the key.
"""

import hashlib
import secrets
import unicodedata
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from nacl import bindings as sodium
from nacl.exceptions import CryptoError

from agentwatch import limits
from agentwatch.errors import Malformed
from agentwatch.wire.encoding import Json, to_base64
from agentwatch.wire.fields import Fields
from agentwatch.wire.ids import FINGERPRINT, ID, id_of
from agentwatch.wire.items import long_hold_end
from agentwatch.wire.release.downloads import SHA256

SEALED_CHUNK_BYTES = limits.CHUNK_BYTES + sodium.crypto_secretstream_xchacha20poly1305_ABYTES
FOLDER_ENDING = ".tar"

_MORE = sodium.crypto_secretstream_xchacha20poly1305_TAG_MESSAGE
_LAST = sodium.crypto_secretstream_xchacha20poly1305_TAG_FINAL
_KEY_BYTES = sodium.crypto_secretstream_xchacha20poly1305_KEYBYTES
_HEADER_BYTES = sodium.crypto_secretstream_xchacha20poly1305_HEADERBYTES
_LONGEST_ENDING = 16  # Of a name, such as ".tar.gz". It survives when the name is cut.
_JOINERS = "\u200c\u200d"  # Invisible, but emoji and several scripts are spelled with them.


class Attachment(NamedTuple):
    owner: str  # The fingerprint of the key that uploads it.
    id: str
    name: str
    size: int
    sha256: str
    key: bytes
    header: bytes
    is_folder: bool = False  # A tar archive that is unpacked when it is saved.

    @property
    def saved_name(self) -> str:
        return self.name.removesuffix(FOLDER_ENDING) if self.is_folder else self.name

    def to_json(self) -> Json:
        facts = {"owner": self.owner, "id": self.id, "name": self.name, "bytes": self.size, "sha256": self.sha256}
        facts |= {"folder": True} if self.is_folder else {}
        return facts | {"key": to_base64(self.key), "header": to_base64(self.header)}

    @classmethod
    def from_json(cls, fields: Fields) -> "Attachment":
        return cls(
            owner=fields.text("owner", FINGERPRINT),
            id=fields.text("id", ID),
            name=file_name(fields.text("name")),
            size=fields.number("bytes"),
            sha256=fields.text("sha256", SHA256),
            key=fields.blob("key", _KEY_BYTES),
            header=fields.blob("header", _HEADER_BYTES),
            is_folder=fields.flag("folder"),
        )


def listed_in(body: Fields) -> tuple[Attachment, ...]:
    found = tuple(map(Attachment.from_json, body.children("attachments", limits.ATTACHMENTS)))
    if sum(attachment.size for attachment in found) > limits.ATTACHED_BYTES:
        raise Malformed("the attachments are past the limit")
    return found


def new_id() -> str:
    return id_of(secrets.token_bytes(32))


class Sealer:
    """Encrypts one file in chunks. Each but the last has `CHUNK_BYTES`, and the last is empty only if the file is."""

    def __init__(self) -> None:
        self.id, self.size = new_id(), 0
        self._key, self._hash = secrets.token_bytes(_KEY_BYTES), hashlib.sha256()
        self._stream = sodium.crypto_secretstream_xchacha20poly1305_state()
        self._header = sodium.crypto_secretstream_xchacha20poly1305_init_push(self._stream, self._key)

    def seal(self, chunk: bytes, *, is_last: bool) -> bytes:
        self._hash.update(chunk)
        self.size += len(chunk)
        return sodium.crypto_secretstream_xchacha20poly1305_push(self._stream, chunk, tag=_LAST if is_last else _MORE)

    def attachment(self, name: str) -> Attachment:
        """Describe the sealed file. Its owner is filled in when it is sent."""
        return Attachment("", self.id, file_name(name), self.size, self._hash.hexdigest(), self._key, self._header)


def opened(attachment: Attachment, sealed: Iterable[bytes]) -> Iterator[bytes]:
    """Decrypt a file chunk by chunk. It is verified only once the iterator has ended without `Malformed`."""
    stream, digest, size, tag = sodium.crypto_secretstream_xchacha20poly1305_state(), hashlib.sha256(), 0, _MORE
    sodium.crypto_secretstream_xchacha20poly1305_init_pull(stream, attachment.header, attachment.key)
    for piece in sealed:
        try:
            chunk, tag = sodium.crypto_secretstream_xchacha20poly1305_pull(stream, piece)
        except CryptoError as error:
            raise Malformed("a chunk does not open") from error
        digest.update(chunk)
        size += len(chunk)
        yield chunk
    if (tag, size, digest.hexdigest()) != (_LAST, attachment.size, attachment.sha256):
        raise Malformed("it is not the file that the mail signed")


def kept_until(expires_at: int, read_at: int) -> int:
    """The time at which a delivered mail's attachments are deleted, given when it was first read."""
    return min(max(expires_at, read_at + limits.SAVE_GRACE), long_hold_end(expires_at))


def chunk_count(size: int) -> int:
    return max(1, -(-size // limits.CHUNK_BYTES))


def sealed_size(size: int, chunks: int | None = None) -> int:
    """The encrypted size of a file of that size, or of its first chunks."""
    chunks = chunk_count(size) if chunks is None else chunks
    return min(size, chunks * limits.CHUNK_BYTES) + chunks * (SEALED_CHUNK_BYTES - limits.CHUNK_BYTES)


def file_name(given: str) -> str:
    """Make a file name from another machine safe: one path component, printable, and not that of a hidden file."""
    last_part = given.replace("\\", "/").rstrip("/").rpartition("/")[2]
    name = "".join(
        "_" if _hides_or_moves_text(character) and not _joins(last_part, place) else character
        for place, character in enumerate(last_part)
    ).strip()
    name = f"_{name[1:]}" if name.startswith(".") else name or "attachment"
    return shortened(name, limits.FILE_NAME_BYTES)


def shortened(name: str, most: int) -> str:
    """Cut a file name to that many bytes, keeping its extension."""
    whole = name.encode()
    if len(whole) <= most:
        return name
    start, end = whole[: most - _LONGEST_ENDING - 1], whole[-_LONGEST_ENDING:]
    return f"{start.decode(errors='ignore')}~{end.decode(errors='ignore')}"


def _joins(name: str, place: int) -> bool:
    """Whether to keep a joiner character. Amid ASCII it spells nothing, and would only make two names look alike."""
    around = name[max(0, place - 1) : place + 2]
    return name[place] in _JOINERS and any(not (each.isascii() or _hides_or_moves_text(each)) for each in around)


def _hides_or_moves_text(character: str) -> bool:
    return unicodedata.category(character) in ("Cc", "Cf", "Cs", "Zl", "Zp")
