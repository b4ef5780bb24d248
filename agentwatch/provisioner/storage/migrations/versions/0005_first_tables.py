"""The tables of the first release, whose databases carry the revision 0005."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Index, Integer, LargeBinary, Text, false

revision = "0005"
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
        Column("address", Text),
    )
    op.create_table(
        "agents",
        Column("machine", Text, primary_key=True),
        Column("name", Text, primary_key=True),
        Column("forecast", Text),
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
        Column("attached", Integer, nullable=False, server_default="0"),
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
        Index("sides_by_signer", "signer"),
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
        Column("arrived_at", BigInteger, nullable=False, server_default="0"),
        Column("is_quiet", Boolean, nullable=False, server_default=false()),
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
        Column("answer", Text, nullable=False),
        Column("failures", Integer, nullable=False),
        Column("retry_at", BigInteger),
        Column("reminders", Integer, nullable=False),
        Column("due_at", BigInteger),
        Column("planned_at", BigInteger, nullable=False),
        Column("ring_id", Text),
        Column("ring_through", BigInteger),
        Column("leased_at", BigInteger),
        Column("state", Text, nullable=False, server_default="ready"),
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
        Column("is_test", Boolean, nullable=False, server_default=false()),
        Index("rings_by_time", "at"),
        Index("rings_by_agent", "machine", "agent", "ok", "at"),
    )
    op.create_table(
        "listeners",
        Column("machine", Text, primary_key=True),
        Column("agent", Text, primary_key=True),
        Column("id", Text, primary_key=True),
        Column("until", BigInteger, nullable=False),
    )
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
