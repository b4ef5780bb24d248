"""Questions, notices, the long hold; filters on polls; what machines report; forms; who pays; kinds of webhook.

Also teams, traces, copies of a home, finding a thread in a box, and items that are stored once.
"""

import time

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Index, Integer, LargeBinary, Text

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
    op.add_column("doorbells", Column("retired_at", BigInteger))
    for column in ("tried_at", "failing_since"):
        op.add_column("alert_hooks", Column(column, BigInteger))
    op.create_table(
        "announcements",
        Column("txid", BigInteger, primary_key=True),
        Column("box", Text, primary_key=True),
        Column("at", BigInteger, nullable=False),
    )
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
    _add_twins()
    _add_endings()
    _add_threads()
    _add_teams()
    _add_channels()
    _add_claims()
    _add_traces()


def _add_twins() -> None:
    op.add_column("entries", Column("twin_box", Text))
    op.add_column("entries", Column("twin_number", BigInteger))
    op.drop_index("entries_by_link")
    op.execute("CREATE INDEX entries_by_link ON entries (link) WHERE link IS NOT NULL")


def _add_endings() -> None:
    """Whatever has ended already counts as ending now."""
    now, day = int(time.time() * 1000), 86_400_000
    op.add_column("sides", Column("ended_at", BigInteger))
    op.drop_index("sides_by_signer")
    op.create_index("sides_by_signer", "sides", ["signer", "ended_at"])
    op.create_index("sides_by_pair", "sides", ["signer", "peer"])
    dead = "(SELECT fingerprint FROM boxes WHERE ended IS NOT NULL)"
    op.execute(f"DELETE FROM sides WHERE signer IN {dead} AND peer IN {dead}")
    of_the_pair = "IN (sides.signer, sides.peer)"
    removal = f"SELECT 1 FROM sides s WHERE s.link = sides.link AND s.signer {of_the_pair} AND s.peer {of_the_pair}"
    tunnels = "(SELECT box FROM machines WHERE role = 'tunnel' AND box IS NOT NULL)"
    is_removed = f"EXISTS ({removal} AND s.removed) AND NOT (signer IN {tunnels} AND peer IN {tunnels})"
    has_ended = f"signer IN {dead} OR peer IN {dead} OR ({is_removed})"
    op.execute(f"UPDATE sides SET ended_at = {now} WHERE {has_ended}")
    side = f"SELECT 1 FROM sides WHERE sides.link = entries.link AND signer = entries.box AND sender {of_the_pair}"
    is_over = f"link IS NOT NULL AND keep_until > {now + 30 * day} AND EXISTS ({side} AND ended_at IS NOT NULL)"
    op.execute(f"UPDATE entries SET keep_until = {now + 30 * day} WHERE {is_over}")
    op.execute("DELETE FROM shares WHERE entries = 0")

    op.add_column("audit", Column("keep_until", BigInteger))
    op.create_index("audit_by_expiry", "audit", ["keep_until"])
    revoked = "(SELECT 'machine:' || name FROM machines WHERE state = 'revoked')"
    op.execute(f"UPDATE audit SET keep_until = {now + 90 * day} WHERE actor IN {revoked}")


def _add_threads() -> None:
    op.add_column("entries", Column("thread", Text))
    op.execute("UPDATE entries SET thread = CASE WHEN link IS NULL THEN 'untagged' ELSE 'always' END")
    op.drop_index("entries_by_item")
    op.create_index("entries_by_item", "entries", ["box", "item_id", "sender"])
    op.create_index("entries_by_thread", "entries", ["box", "thread"])
    op.create_table(
        "mentions",
        Column("box", Text, primary_key=True),
        Column("number", BigInteger, primary_key=True),
        Column("id", Text, primary_key=True),
        Index("mentions_by_id", "box", "id", "number"),
    )


def _add_teams() -> None:
    op.add_column("machines", Column("team", Text))
    op.add_column("machines", Column("idle", BigInteger))
    for name in ("stamp", "former_stamps"):
        op.add_column("machines", Column(name, Text))
    for name in ("rival_seen_at", "copy_seen_at"):
        op.add_column("machines", Column(name, BigInteger))
    op.create_table(
        "teams",
        Column("name", Text, primary_key=True),
        Column("owner", Text, nullable=False),
        Column("seats", BigInteger, nullable=False),
        Column("root", Text),
        Column("number", BigInteger),
        Column("hash", Text),
        Column("charter", LargeBinary),
        Index("teams_by_root", "root"),
    )
    op.create_table(
        "removed_teams",
        Column("root", Text, primary_key=True),
    )
    op.create_table(
        "team_tokens",
        Column("root", Text, primary_key=True),
        Column("id", Text, primary_key=True),
        Column("label", Text, nullable=False),
        Column("can", Text, nullable=False),
        Column("machine", Text),
        Column("expires_at", BigInteger, nullable=False),
        Column("ended_at", BigInteger),
        Column("is_suspended", Boolean, nullable=False),
        Column("suspension_set_at", BigInteger),
    )
    op.create_table(
        "members",
        Column("root", Text, primary_key=True),
        Column("machine", Text, primary_key=True),
        Column("box", Text, nullable=False),
        Column("token", Text, nullable=False),
        Column("is_shared", Boolean, nullable=False),
        Column("since", BigInteger, nullable=False),
        Column("has_left", Boolean, nullable=False),
        Column("freed_at", BigInteger),
        Column("profile", Text),
        Column("only_agents", Text),
        Column("membership", LargeBinary, nullable=False),
        Column("kept_token", LargeBinary, nullable=False),
        Index("members_by_machine", "machine"),
    )
    op.create_table(
        "descriptions",
        Column("root", Text, primary_key=True),
        Column("machine", Text, primary_key=True),
        Column("agent", Text, primary_key=True),
        Column("item", LargeBinary, nullable=False),
    )


def _add_channels() -> None:
    op.create_table(
        "channels",
        Column("team", Text, primary_key=True),
        Column("name", Text, primary_key=True),
        Column("root", Text, nullable=False),
        Column("kind", Text, nullable=False),
        Column("lease", BigInteger, nullable=False),
        Column("attempts", BigInteger, nullable=False),
        Column("runs", BigInteger, nullable=False),
        Column("rings_per_hour", BigInteger, nullable=False),
        Column("expected", Text, nullable=False),
        Column("taken_at", BigInteger),
    )
    op.create_table(
        "jobs",
        Column("root", Text, primary_key=True),
        Column("id", Text, primary_key=True),
        Column("queue", Text, nullable=False),
        Column("number", BigInteger, nullable=False),
        Column("round", BigInteger, nullable=False),
        Column("sender", Text, nullable=False),
        Column("sender_key", Text, nullable=False),
        Column("token", Text, nullable=False),
        Column("key", Text),
        Column("digest", Text),
        Column("is_batched", Boolean, nullable=False),
        Column("expires_at", BigInteger, nullable=False),
        Column("added_at", BigInteger, nullable=False),
        Column("state", Text, nullable=False),
        Column("attempt", BigInteger, nullable=False),
        Column("lease", Text),
        Column("lease_length", BigInteger),
        Column("worker", Text),
        Column("former_leases", Text, nullable=False),
        Column("due_at", BigInteger, nullable=False),
        Column("owes_bounce", Boolean, nullable=False),
        Column("failure", LargeBinary),
        Index("jobs_by_queue", "root", "queue", "state", "number"),
        Index("jobs_by_sender", "sender_key", "state"),
        Index("jobs_by_key", "key"),
        Index("jobs_by_lease", "lease"),
        Index("jobs_by_worker", "worker", "state"),
        Index("jobs_by_due", "due_at"),
    )
    op.create_table(
        "topic_posts",
        Column("root", Text, primary_key=True),
        Column("topic", Text, primary_key=True),
        Column("number", BigInteger, primary_key=True),
        Column("at", BigInteger, nullable=False),
        Column("expires_at", BigInteger, nullable=False),
        Column("owes_rings", Boolean, nullable=False),
        Index("topic_posts_by_expiry", "expires_at"),
        Index("topic_posts_by_rings", "owes_rings"),
    )
    op.create_table(
        "follows",
        Column("root", Text, primary_key=True),
        Column("topic", Text, primary_key=True),
        Column("machine", Text, primary_key=True),
        Column("agent", Text, primary_key=True),
        Column("since", BigInteger, nullable=False),
        Column("rings", Boolean, nullable=False),
        Column("number", BigInteger, nullable=False),
        Index("follows_by_machine", "machine"),
    )


def _add_claims() -> None:
    op.create_table(
        "claims",
        Column("root", Text, primary_key=True),
        Column("machine", Text, primary_key=True),
        Column("id", Text, primary_key=True),
        Column("token", Text, nullable=False),
        Column("number", BigInteger, nullable=False),
        Column("expires_at", BigInteger, nullable=False),
        Column("item", LargeBinary, nullable=False),
        Index("claims_by_number", "root", "number", unique=True),
    )


def _add_traces() -> None:
    op.create_table(
        "trace_events",
        Column("seq", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        Column("id", Text, nullable=False),
        Column("at", BigInteger, nullable=False),
        Column("event", Text, nullable=False),
        Column("detail", Text, nullable=False),
        Column("keep_until", BigInteger, nullable=False),
        Column("kind", Text),
        Column("sender", Text),
        Column("recipient", Text),
        Column("repeats", Integer, nullable=False),
        Column("repeated_at", BigInteger),
        Index("trace_events_by_id", "id"),
        Index("trace_events_by_expiry", "keep_until"),
    )
    op.execute(
        "INSERT INTO trace_events (id, at, event, detail, keep_until, kind, sender, recipient, repeats) "
        "SELECT id, arrived_at, 'posted', 'its rings and receipts from before the upgrade are not listed', "
        "arrived_at + 1209600000, 'mail', sender, machine || '/' || agent, 0 FROM unread"
    )
