"""What the dashboard, invites, alerts and routines need."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Index, Integer, Text, false

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("machines", Column("address", Text))
    op.add_column("rings", Column("is_test", Boolean, nullable=False, server_default=false()))
    op.create_index("rings_by_time", "rings", ["at"])
    op.create_index("sides_by_signer", "sides", ["signer"])

    op.add_column("unread", Column("arrived_at", BigInteger, nullable=False, server_default="0"))
    op.execute("UPDATE unread SET arrived_at = may_ring_at")

    op.add_column("doorbells", Column("state", Text, nullable=False, server_default="ready"))
    op.execute("UPDATE doorbells SET state = 'failing' WHERE failures > 0")
    op.execute("UPDATE doorbells SET state = 'off' WHERE declined")
    op.execute("ALTER TABLE doorbells DROP COLUMN declined")

    op.create_table(
        "traffic",
        Column("machine", Text, primary_key=True),
        Column("hour", BigInteger, primary_key=True),
        Column("mails", Integer, nullable=False),
    )
    op.create_table(
        "passes",
        Column("digest", Text, primary_key=True),
        Column("purpose", Text, nullable=False),
        Column("subject", Text, nullable=False),
        Column("expires_at", BigInteger, nullable=False),
    )
    op.create_table(
        "guesses",
        Column("client", Text, primary_key=True),
        Column("failures", Integer, nullable=False),
        Column("at", BigInteger, nullable=False),
    )
    op.create_table(
        "audit",
        Column("seq", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        Column("at", BigInteger, nullable=False),
        Column("actor", Text, nullable=False),
        Column("via", Text),
        Column("action", Text, nullable=False),
        Column("machine", Text),
        Column("detail", Text, nullable=False),
        Index("audit_by_actor", "actor", "seq"),
        Index("audit_by_machine", "machine", "seq"),
    )
    op.create_table(
        "alert_hooks",
        Column("host", Text, primary_key=True),
        Column("url", Text, nullable=False),
        Column("secret", Text, nullable=False),
        Column("checked_at", BigInteger),
        Column("told", Text, nullable=False),
        Column("told_at", BigInteger),
        Column("answer", Text),
        Column("is_failing", Boolean, nullable=False),
    )
