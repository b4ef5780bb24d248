"""The first tables."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Index, Integer, LargeBinary, Text

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "settings",
        Column("name", Text, primary_key=True),
        Column("value", Text, nullable=False),
    )
    op.create_table(
        "machines",
        Column("name", Text, primary_key=True),
        Column("role", Text, nullable=False),
        Column("state", Text, nullable=False),
        Column("box", Text),
        Column("last_seen", BigInteger),
        Column("version", Text),
    )
    op.create_table(
        "agents",
        Column("machine", Text, primary_key=True),
        Column("name", Text, primary_key=True),
    )
    op.create_table(
        "registrations",
        Column("code", Text, primary_key=True),
        Column("machine", Text, nullable=False),
        Column("public_keys", Text, nullable=False),
        Column("expires_at", BigInteger, nullable=False),
    )
    op.create_table(
        "boxes",
        Column("fingerprint", Text, primary_key=True),
        Column("machine", Text, nullable=False),
        Column("public_keys", Text, nullable=False),
        Column("ended", Text),
        Column("last_number", BigInteger, nullable=False),
        Column("last_tag", Text),
        Column("entries", BigInteger, nullable=False),
        Column("bytes", BigInteger, nullable=False),
    )
    op.create_table(
        "shares",
        Column("box", Text, primary_key=True),
        Column("sender", Text, primary_key=True),
        Column("entries", BigInteger, nullable=False),
        Column("bytes", BigInteger, nullable=False),
    )
    op.create_table(
        "rates",
        Column("box", Text, primary_key=True),
        Column("quota", Text, primary_key=True),
        Column("since", BigInteger, nullable=False),
        Column("used", Integer, nullable=False),
    )
    op.create_table(
        "entries",
        Column("box", Text, primary_key=True),
        Column("number", BigInteger, primary_key=True),
        Column("tag", Text, nullable=False),
        Column("sender", Text, nullable=False),
        Column("item_id", Text, nullable=False),
        Column("digest", Text),
        Column("link", Text),
        Column("bounce", Text),
        Column("size", Integer, nullable=False),
        Column("keep_until", BigInteger, nullable=False),
        Column("item", LargeBinary),
        Index("entries_by_item", "box", "sender", "item_id"),
        Index("entries_by_expiry", "keep_until"),
        Index("entries_by_link", "link"),
    )
    op.create_table(
        "sides",
        Column("link", Text, primary_key=True),
        Column("signer", Text, primary_key=True),
        Column("peer", Text, primary_key=True),
        Column("removed", Boolean, nullable=False),
    )
    op.create_table(
        "unread",
        Column("machine", Text, primary_key=True),
        Column("number", BigInteger, primary_key=True),
        Column("agent", Text, nullable=False),
        Column("id", Text, nullable=False),
        Column("sender", Text, nullable=False),
        Column("sender_key", Text, nullable=False),
        Column("may_ring_at", BigInteger, nullable=False),
        Column("delivered", Boolean, nullable=False),
        Column("rung", Boolean, nullable=False),
        Column("named", Boolean, nullable=False),
        Column("expires_at", BigInteger, nullable=False),
        Index("unread_by_agent", "machine", "agent", "rung", "may_ring_at"),
        Index("unread_by_id", "sender_key", "id"),
        Index("unread_by_expiry", "expires_at"),
    )
    op.create_table(
        "doorbells",
        Column("machine", Text, primary_key=True),
        Column("agent", Text, primary_key=True),
        Column("kind", Text, nullable=False),
        Column("url", Text, nullable=False),
        Column("secret", Text, nullable=False),
        Column("declined", Boolean, nullable=False),
        Column("answer", Text, nullable=False),
        Column("failures", Integer, nullable=False),
        Column("retry_at", BigInteger),
        Column("reminders", Integer, nullable=False),
        Column("due_at", BigInteger),
        Column("planned_at", BigInteger, nullable=False),
        Column("ring_id", Text),
        Column("ring_through", BigInteger),
        Column("leased_at", BigInteger),
        Index("doorbells_by_due", "due_at"),
        Index("doorbells_by_plan", "planned_at"),
    )
    op.create_table(
        "rings",
        Column("seq", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        Column("id", Text, nullable=False),
        Column("machine", Text, nullable=False),
        Column("agent", Text, nullable=False),
        Column("at", BigInteger, nullable=False),
        Column("ok", Boolean, nullable=False),
        Column("answer", Text, nullable=False),
        Index("rings_by_agent", "machine", "agent", "ok", "at"),
    )
    op.create_table(
        "listeners",
        Column("machine", Text, primary_key=True),
        Column("agent", Text, primary_key=True),
        Column("id", Text, primary_key=True),
        Column("until", BigInteger, nullable=False),
    )
