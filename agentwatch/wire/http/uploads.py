"""The requests that carry an attachment's chunks to the provisioner."""

from typing import NamedTuple

from agentwatch import limits
from agentwatch.errors import Malformed
from agentwatch.wire.attachments import chunk_count, sealed_size
from agentwatch.wire.encoding import Json, to_base64
from agentwatch.wire.fields import Fields
from agentwatch.wire.ids import ID
from agentwatch.wire.reasons import Reason


class Piece(NamedTuple):
    """One chunk of an upload. Without a chunk, it only asks how far the upload has come."""

    id: str
    size: int  # Of the whole file, before sealing.
    number: int = 0
    chunk: bytes | None = None

    def to_json(self) -> Json:
        chunk = to_base64(self.chunk) if self.chunk else None
        return {"id": self.id, "bytes": self.size, "number": self.number, "chunk": chunk}

    @classmethod
    def from_json(cls, fields: Fields) -> "Piece":
        chunk = fields.blob("chunk") if "chunk" in fields else None
        piece = cls(fields.text("id", ID), fields.number("bytes"), fields.optional_number("number") or 0, chunk)
        if piece.size > limits.ATTACHED_BYTES or piece.number >= chunk_count(piece.size):
            raise Malformed("the attachment is past the limit, or has no such chunk")
        expected = sealed_size(piece.size, piece.number + 1) - sealed_size(piece.size, piece.number)
        if chunk is not None and len(chunk) != expected:
            raise Malformed("the chunk has the wrong length")
        return piece


class Progress(NamedTuple):
    chunks: int  # That the provisioner has, from the first on.
    refusal: Reason | None = None

    def to_json(self) -> Json:
        return {"chunks": self.chunks, "reason": self.refusal and self.refusal.to_json()}

    @classmethod
    def from_json(cls, fields: Fields) -> "Progress":
        return cls(fields.number("chunks"), Reason.from_json(fields.child("reason")) if "reason" in fields else None)
