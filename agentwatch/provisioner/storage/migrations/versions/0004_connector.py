"""The assistant connector's keys, links, mail and sign-ins."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Index, Integer, LargeBinary, Text

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "assistant_keys",
        Column("fingerprint", Text, primary_key=True),
        Column("secret", Text, nullable=False),
        Column("taken_through", BigInteger, nullable=False),
    )
    op.create_table(
        "assistant_links",
        Column("id", Text, primary_key=True),
        Column("machine", Text, nullable=False),
        Column("link", Text, nullable=False),
        Index("assistant_links_by_machine", "machine"),
    )
    op.create_table(
        "assistant_mail",
        Column("seq", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        Column("id", Text, nullable=False),
        Column("folder", Text, nullable=False),
        Column("sender", Text, nullable=False),
        Column("recipient", Text, nullable=False),
        Column("forwarded_by", Text),
        Column("link", Text, nullable=False),
        Column("thread", Text, nullable=False),
        Column("participants", Text, nullable=False),
        Column("reply_to", Text),
        Column("sent_at", BigInteger, nullable=False),
        Column("kept_at", BigInteger, nullable=False),
        Column("bytes", Integer, nullable=False),
        Column("state", Text),
        Column("reason", Text),
        Column("is_unread", Boolean, nullable=False),
        Column("item", LargeBinary, nullable=False),
        Index("assistant_mail_by_id", "id", unique=True),
        Index("assistant_mail_by_thread", "thread"),
        Index("assistant_mail_by_state", "state", "kept_at"),
        Index("assistant_mail_by_age", "is_unread", "kept_at"),
    )
    op.create_table(
        "clients",
        Column("id", Text, primary_key=True),
        Column("name", Text, nullable=False),
        Column("redirect_uris", Text, nullable=False),
        Column("secret", Text),
        Column("registered_at", BigInteger, nullable=False),
        Column("was_allowed", Boolean, nullable=False),
    )
    op.create_table(
        "sign_ins",
        Column("id", Text, primary_key=True),
        Column("name", Text, nullable=False),
        Column("client", Text),
        Column("redirect_uri", Text),
        Column("challenge", Text),
        Column("made_at", BigInteger, nullable=False),
        Column("issued_at", BigInteger),
        Column("used_at", BigInteger),
        Column("expires_at", BigInteger, nullable=False),
    )
