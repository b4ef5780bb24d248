"""Attachments, and mail that rings no doorbell."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Index, Integer, LargeBinary, Text, false

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("entries", Column("attached", Integer, nullable=False, server_default="0"))
    op.add_column("unread", Column("is_quiet", Boolean, nullable=False, server_default=false()))
    op.create_table(
        "attachments",
        Column("owner", Text, primary_key=True),
        Column("id", Text, primary_key=True),
        Column("bytes", Integer, nullable=False),
        Column("chunks", Integer, nullable=False),
        Column("keep_until", BigInteger, nullable=False),
        Index("attachments_by_expiry", "keep_until"),
    )
    op.create_table(
        "chunks",
        Column("owner", Text, primary_key=True),
        Column("id", Text, primary_key=True),
        Column("number", BigInteger, primary_key=True),
        Column("data", LargeBinary, nullable=False),
    )
