"""Questions, notices, the long hold; filters on polls; what machines report; forms; who pays; kinds of webhook."""

from alembic import op
from sqlalchemy import BigInteger, Column, Index, LargeBinary, Text

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("boxes", Column("pulled", BigInteger, nullable=False, server_default="0"))
    op.add_column("entries", Column("keep_if_pulled", BigInteger))
    for name in ("payer", "via"):
        op.add_column("entries", Column(name, Text))
    op.add_column("agents", Column("named_at", BigInteger, nullable=False, server_default="0"))
    op.add_column("unread", Column("kind", Text, nullable=False, server_default="mail"))
    for name in ("thread", "reply_to"):
        op.add_column("unread", Column(name, Text))
    for name in ("sender", "thread", "reply_to"):
        op.add_column("listeners", Column(name, Text))
    op.add_column("assistant_links", Column("sessions", Text))
    for name in ("troubles", "former_peers"):
        op.add_column("machines", Column(name, Text))
    op.add_column("alert_hooks", Column("kind", Text, nullable=False, server_default="webhook"))
    for table in ("doorbells", "alert_hooks"):
        op.add_column(table, Column("extras", Text))
    op.create_table(
        "submissions",
        Column("id", Text, primary_key=True),
        Column("at", BigInteger, nullable=False),
        Column("result", LargeBinary),
    )
    op.create_table(
        "follow_ups",
        Column("sender_key", Text, primary_key=True),
        Column("id", Text, primary_key=True),
        Column("topic", Text, primary_key=True),
        Column("sender", Text, nullable=False),
        Column("recipient", Text, nullable=False),
        Column("recipient_key", Text, nullable=False),
        Column("attachments", Text, nullable=False),
        Column("expires_at", BigInteger, nullable=False),
        Column("receipt", BigInteger),
        Column("read_at", BigInteger),
        Column("due_at", BigInteger, nullable=False),
        Index("follow_ups_by_due", "due_at"),
    )
