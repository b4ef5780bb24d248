"""The provisioner's tables as they are today. A change here needs a migration; a test compares the two."""

from sqlalchemy import BigInteger, Boolean, Column, Index, Integer, LargeBinary, MetaData, Table, Text

REVISION = "0006"

metadata = MetaData()

settings = Table(
    "settings",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", Text, nullable=False),
)

# Which boxes the last transactions added to, for processes that cannot LISTEN. It stays empty on SQLite.
announcements = Table(
    "announcements",
    metadata,
    Column("txid", BigInteger, primary_key=True),
    Column("box", Text, primary_key=True),
    Column("at", BigInteger, nullable=False),
)

machines = Table(
    "machines",
    metadata,
    Column("name", Text, primary_key=True),
    Column("role", Text, nullable=False),
    Column("state", Text, nullable=False),  # reserved, registered or revoked
    Column("box", Text),
    Column("last_seen", BigInteger),
    Column("version", Text),
    Column("address", Text),  # The URL at which it last reached the provisioner.
    Column("troubles", Text),  # With its build, as it last reported them, in JSON.
    Column("former_peers", Text),  # Whom the key that was replaced was linked with, with spaces between them.
    Column("team", Text),  # Whose shared token made it. Such a machine is erased once it has gone.
    Column("idle", BigInteger),  # That token's idle time.
    Column("stamp", Text),  # Of the home that last used its key. `stamps.py` describes this and the next three.
    Column("former_stamps", Text),
    Column("rival_seen_at", BigInteger),
    Column("copy_seen_at", BigInteger),
)

agents = Table(
    "agents",
    metadata,
    Column("machine", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("forecast", Text),  # Of a tunnel machine's session, in JSON.
    Column("named_at", BigInteger, nullable=False),  # When an exchange last had it.
)

# Keys that wait for the operator's approval.
registrations = Table(
    "registrations",
    metadata,
    Column("code", Text, primary_key=True),
    Column("machine", Text, nullable=False),
    Column("public_keys", Text, nullable=False),
    Column("expires_at", BigInteger, nullable=False),
)

# One for each key that was ever approved, so that an ended key cannot come back.
boxes = Table(
    "boxes",
    metadata,
    Column("fingerprint", Text, primary_key=True),
    Column("machine", Text, nullable=False),
    Column("public_keys", Text, nullable=False),
    Column("ended", Text),  # key_changed or revoked
    Column("last_number", BigInteger, nullable=False),
    Column("last_tag", Text),
    Column("entries", BigInteger, nullable=False),
    Column("bytes", BigInteger, nullable=False),
    Column("pulled", BigInteger, nullable=False),  # The machine has committed at least the entries up to this number.
)

# How much of a box one machine's posts, and the receipts for them, fill.
shares = Table(
    "shares",
    metadata,
    Column("box", Text, primary_key=True),
    Column("sender", Text, primary_key=True),
    Column("entries", BigInteger, nullable=False),
    Column("bytes", BigInteger, nullable=False),
)

# How much of a quota a key has used since its period began.
rates = Table(
    "rates",
    metadata,
    Column("box", Text, primary_key=True),
    Column("quota", Text, primary_key=True),
    Column("since", BigInteger, nullable=False),
    Column("used", Integer, nullable=False),
)

entries = Table(
    "entries",
    metadata,
    Column("box", Text, primary_key=True),
    Column("number", BigInteger, primary_key=True),
    Column("tag", Text, nullable=False),
    Column("sender", Text, nullable=False),  # A fingerprint, or `agentwatch` for the provisioner's own.
    Column("item_id", Text, nullable=False),
    Column("digest", Text),
    Column("link", Text),  # Set on offers and statements only.
    Column("bounce", Text),  # The reason's code, or for a job CODE:ROUND, on an entry that has no item.
    Column("size", Integer, nullable=False),
    Column("keep_until", BigInteger, nullable=False),
    Column("item", LargeBinary),
    Column("attached", Integer, nullable=False),  # Bytes that the box is charged for besides.
    Column("keep_if_pulled", BigInteger),  # Of an entry on the long hold: its `keep_until` once the machine has it.
    Column("payer", Text),  # Whose share it counts against, if not its sender's.
    Column("via", Text),  # The link that it came over, unless it is part of that link.
    Column("thread", Text),  # A letter's tag, or one of the marks in `selection.py`.
    Column("twin_box", Text),  # The other entry with the same item. Only one of the two stores it.
    Column("twin_number", BigInteger),
    Index("entries_by_item", "box", "item_id", "sender"),
    Index("entries_by_thread", "box", "thread"),
    Index("entries_by_expiry", "keep_until"),
)
_IS_OF_A_LINK = entries.c.link.is_not(None)
Index("entries_by_link", entries.c.link, sqlite_where=_IS_OF_A_LINK, postgresql_where=_IS_OF_A_LINK)

# The mail that a receipt, a `wake` or a `notice` names.
mentions = Table(
    "mentions",
    metadata,
    Column("box", Text, primary_key=True),
    Column("number", BigInteger, primary_key=True),
    Column("id", Text, primary_key=True),
    Index("mentions_by_id", "box", "id", "number"),  # Without the number, SQLite prefers a walk of the primary key.
)

attachments = Table(
    "attachments",
    metadata,
    Column("owner", Text, primary_key=True),  # A fingerprint.
    Column("id", Text, primary_key=True),
    Column("bytes", Integer, nullable=False),
    Column("chunks", Integer, nullable=False),  # How many have come.
    Column("keep_until", BigInteger, nullable=False),
    Index("attachments_by_expiry", "keep_until"),
)

chunks = Table(
    "chunks",
    metadata,
    Column("owner", Text, primary_key=True),
    Column("id", Text, primary_key=True),
    Column("number", BigInteger, primary_key=True),
    Column("data", LargeBinary, nullable=False),
)

# Which keys have signed which link, as far as the routes of their statements show.
sides = Table(
    "sides",
    metadata,
    Column("link", Text, primary_key=True),
    Column("signer", Text, primary_key=True),
    Column("peer", Text, primary_key=True),
    Column("removed", Boolean, nullable=False),
    Column("ended_at", BigInteger),  # When a key ended, or a side removed it. See `mail/links.py`.
    Index("sides_by_signer", "signer", "ended_at"),
    Index("sides_by_pair", "signer", "peer"),
)

teams = Table(
    "teams",
    metadata,
    Column("name", Text, primary_key=True),
    Column("owner", Text, nullable=False),  # A machine's name.
    Column("seats", BigInteger, nullable=False),
    Column("root", Text),  # A fingerprint. It and the rest are null until the owner has created the team.
    Column("number", BigInteger),
    Column("hash", Text),
    Column("charter", LargeBinary),
    Index("teams_by_root", "root"),
)

# The root keys of removed teams, so that no member brings one back.
removed_teams = Table(
    "removed_teams",
    metadata,
    Column("root", Text, primary_key=True),
)

# The tokens in each team's charter.
team_tokens = Table(
    "team_tokens",
    metadata,
    Column("root", Text, primary_key=True),
    Column("id", Text, primary_key=True),
    Column("label", Text, nullable=False),
    Column("can", Text, nullable=False),  # Permissions, separated by spaces.
    Column("machine", Text),  # The one that it is for. Null for a shared token.
    Column("expires_at", BigInteger, nullable=False),
    Column("ended_at", BigInteger),  # It stays, even if a later charter lacks the ending.
    Column("is_suspended", Boolean, nullable=False),
    Column("suspension_set_at", BigInteger),  # When the operator last suspended it, or undid that.
)

members = Table(
    "members",
    metadata,
    Column("root", Text, primary_key=True),
    Column("machine", Text, primary_key=True),
    Column("box", Text, nullable=False),
    Column("token", Text, nullable=False),
    Column("is_shared", Boolean, nullable=False),  # Its token is.
    Column("since", BigInteger, nullable=False),
    Column("has_left", Boolean, nullable=False),
    Column("freed_at", BigInteger),  # When it lost its seat.
    Column("profile", Text),  # The digest of its descriptions and the next column.
    Column("only_agents", Text),  # The sessions that a tunnel machine shows, each between spaces.
    Column("membership", LargeBinary, nullable=False),
    Column("kept_token", LargeBinary, nullable=False),  # Sealed by the machine, for itself.
    Index("members_by_machine", "machine"),
)

descriptions = Table(
    "descriptions",
    metadata,
    Column("root", Text, primary_key=True),
    Column("machine", Text, primary_key=True),
    Column("agent", Text, primary_key=True),
    Column("item", LargeBinary, nullable=False),
)

# A team's topics and queues.
channels = Table(
    "channels",
    metadata,
    Column("team", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("root", Text, nullable=False),
    Column("kind", Text, nullable=False),  # topic or queue. The rest is about a queue.
    Column("lease", BigInteger, nullable=False),
    Column("attempts", BigInteger, nullable=False),
    Column("runs", BigInteger, nullable=False),  # The budget of its doorbell, as is the next.
    Column("rings_per_hour", BigInteger, nullable=False),
    Column("expected", Text, nullable=False),  # Until when each worker that is on its way counts, separated by spaces.
    Column("taken_at", BigInteger),  # Its last take, or the end of its last lease.
)

# Each job of the last 7 days. Its item is in the team's box until it is settled.
jobs = Table(
    "jobs",
    metadata,
    Column("root", Text, primary_key=True),
    Column("id", Text, primary_key=True),
    Column("queue", Text, nullable=False),
    Column("number", BigInteger, nullable=False),  # Of its entry.
    Column("round", BigInteger, nullable=False),
    Column("sender", Text, nullable=False),  # MACHINE/AGENT
    Column("sender_key", Text, nullable=False),
    Column("token", Text, nullable=False),  # The sender's.
    Column("key", Text),  # As in the route, as are the next three.
    Column("digest", Text),
    Column("is_batched", Boolean, nullable=False),
    Column("expires_at", BigInteger, nullable=False),
    Column("added_at", BigInteger, nullable=False),
    Column("state", Text, nullable=False),  # waiting, taken, done, failed, untaken, withdrawn or cancelled
    Column("attempt", BigInteger, nullable=False),
    Column("lease", Text),  # The latest. It stays once it has run out, since its worker may still finish.
    Column("lease_length", BigInteger),
    Column("worker", Text),  # That lease's machine.
    Column("former_leases", Text, nullable=False),  # Separated by spaces.
    Column("due_at", BigInteger, nullable=False),  # Its lease's end; or when it expires, bounces or is forgotten.
    Column("owes_bounce", Boolean, nullable=False),
    Column("failure", LargeBinary),  # The last worker's reason, sealed to the sender.
    Index("jobs_by_queue", "root", "queue", "state", "number"),
    Index("jobs_by_sender", "sender_key", "state"),
    Index("jobs_by_key", "key"),
    Index("jobs_by_lease", "lease"),
    Index("jobs_by_worker", "worker", "state"),
    Index("jobs_by_due", "due_at"),
)

topic_posts = Table(
    "topic_posts",
    metadata,
    Column("root", Text, primary_key=True),
    Column("topic", Text, primary_key=True),
    Column("number", BigInteger, primary_key=True),  # Of its entry in the team's box.
    Column("at", BigInteger, nullable=False),
    Column("expires_at", BigInteger, nullable=False),
    Column("owes_rings", Boolean, nullable=False),
    Index("topic_posts_by_expiry", "expires_at"),
    Index("topic_posts_by_rings", "owes_rings"),
)

follows = Table(
    "follows",
    metadata,
    Column("root", Text, primary_key=True),
    Column("topic", Text, primary_key=True),
    Column("machine", Text, primary_key=True),
    Column("agent", Text, primary_key=True),
    Column("since", BigInteger, nullable=False),
    Column("rings", Boolean, nullable=False),
    Column("number", BigInteger, nullable=False),  # Of its item in the follower's own box.
    Index("follows_by_machine", "machine"),
)

# Claims on paths. One counts only while its machine has a seat by that token, and the sweep deletes the others.
claims = Table(
    "claims",
    metadata,
    Column("root", Text, primary_key=True),
    Column("machine", Text, primary_key=True),
    Column("id", Text, primary_key=True),
    Column("token", Text, nullable=False),
    Column("number", BigInteger, nullable=False),  # Higher than that of each claim that was live when it came.
    Column("expires_at", BigInteger, nullable=False),
    Column("item", LargeBinary, nullable=False),
    Index("claims_by_number", "root", "number", unique=True),
)

# What doorbells ring for: mostly mail for which no read receipt has come.
unread = Table(
    "unread",
    metadata,
    Column("machine", Text, primary_key=True),
    Column("number", BigInteger, primary_key=True),  # Of its entry in the recipient's box.
    Column("agent", Text, nullable=False),
    Column("id", Text, nullable=False),
    Column("sender", Text, nullable=False),  # MACHINE/AGENT
    Column("sender_key", Text, nullable=False),
    Column("arrived_at", BigInteger, nullable=False),
    Column("may_ring_at", BigInteger, nullable=False),
    Column("delivered", Boolean, nullable=False),  # A receipt has said so.
    Column("rung", Boolean, nullable=False),
    Column("named", Boolean, nullable=False),  # A ring has named it, and not only counted it.
    Column("expires_at", BigInteger, nullable=False),
    Column("is_quiet", Boolean, nullable=False),
    Column("kind", Text, nullable=False),  # ring_queue.py describes them.
    Column("thread", Text),  # As in the route, as is the next.
    Column("reply_to", Text),
    Index("unread_by_agent", "machine", "agent", "rung", "may_ring_at"),
    Index("unread_by_id", "sender_key", "id"),
    Index("unread_by_expiry", "expires_at"),
)

# Questions that wait for their answer, and attachments that wait for their mail to be read.
follow_ups = Table(
    "follow_ups",
    metadata,
    Column("sender_key", Text, primary_key=True),
    Column("id", Text, primary_key=True),  # The mail's.
    Column("topic", Text, primary_key=True),  # answer or attachments
    Column("sender", Text, nullable=False),  # MACHINE/AGENT, as is the recipient.
    Column("recipient", Text, nullable=False),
    Column("recipient_key", Text, nullable=False),
    Column("attachments", Text, nullable=False),  # Ids, separated by spaces.
    Column("expires_at", BigInteger, nullable=False),  # The mail's.
    Column("receipt", BigInteger),  # The number of its latest receipt in the sender's box.
    Column("read_at", BigInteger),
    Column("due_at", BigInteger, nullable=False),
    Index("follow_ups_by_due", "due_at"),
)

doorbells = Table(
    "doorbells",
    metadata,
    Column("machine", Text, primary_key=True),
    Column("agent", Text, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("url", Text, nullable=False),
    Column("secret", Text, nullable=False),  # Encrypted by the vault.
    Column("state", Text, nullable=False),  # One of the policy's.
    Column("answer", Text, nullable=False),
    Column("failures", Integer, nullable=False),
    Column("retry_at", BigInteger),
    Column("reminders", Integer, nullable=False),
    Column("due_at", BigInteger),  # What the policy said at `planned_at`.
    Column("planned_at", BigInteger, nullable=False),
    Column("ring_id", Text),  # The ring that is being tried, and the last entry that it is for.
    Column("ring_through", BigInteger),
    Column("leased_at", BigInteger),
    Column("extras", Text),  # `kinds.Extras` as JSON, encrypted by the vault.
    Column("retired_at", BigInteger),  # When its agent was last retired. The name may be in use again.
    Index("doorbells_by_due", "due_at"),
    Index("doorbells_by_plan", "planned_at"),
)

# Every try of the last days.
rings = Table(
    "rings",
    metadata,
    Column("seq", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("id", Text, nullable=False),
    Column("machine", Text, nullable=False),
    Column("agent", Text, nullable=False),
    Column("at", BigInteger, nullable=False),
    Column("ok", Boolean, nullable=False),
    Column("answer", Text, nullable=False),
    Column("is_test", Boolean, nullable=False),
    Index("rings_by_agent", "machine", "agent", "ok", "at"),
    Index("rings_by_time", "at"),
)

# What happened to each mail, job and post. `core/trace_log.py` writes it.
trace_events = Table(
    "trace_events",
    metadata,
    Column("seq", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("id", Text, nullable=False),
    Column("at", BigInteger, nullable=False),
    Column("event", Text, nullable=False),
    Column("detail", Text, nullable=False),
    Column("keep_until", BigInteger, nullable=False),
    Column("kind", Text),  # mail, question, result, job or post. It and the next two are set where a trace starts.
    Column("sender", Text),
    Column("recipient", Text),
    Column("repeats", Integer, nullable=False),  # How often the same happened again, and when it last did.
    Column("repeated_at", BigInteger),
    Index("trace_events_by_id", "id"),
    Index("trace_events_by_expiry", "keep_until"),
)

# Open long polls of `wait mail`.
listeners = Table(
    "listeners",
    metadata,
    Column("machine", Text, primary_key=True),
    Column("agent", Text, primary_key=True),
    Column("id", Text, primary_key=True),
    Column("until", BigInteger, nullable=False),
    Column("sender", Text),  # The poll's filters.
    Column("thread", Text),
    Column("reply_to", Text),
)

# How much mail came for a machine in each hour of the last days.
traffic = Table(
    "traffic",
    metadata,
    Column("machine", Text, primary_key=True),
    Column("hour", BigInteger, primary_key=True),  # Its start.
    Column("mails", Integer, nullable=False),
)

# Access tokens: sessions, set-up links, invites, an assistant's, and the one for /metrics.
passes = Table(
    "passes",
    metadata,
    Column("digest", Text, primary_key=True),  # Of the token, which is kept nowhere.
    Column("purpose", Text, nullable=False),
    Column("subject", Text, nullable=False),  # For an invite, the machine. For an assistant's token, its sign-in.
    Column("expires_at", BigInteger, nullable=False),
)

# Wrong passwords in a row, by the client's address.
guesses = Table(
    "guesses",
    metadata,
    Column("client", Text, primary_key=True),
    Column("failures", Integer, nullable=False),
    Column("at", BigInteger, nullable=False),
)

# Forms of the dashboard that were submitted a moment ago.
submissions = Table(
    "submissions",
    metadata,
    Column("id", Text, primary_key=True),
    Column("at", BigInteger, nullable=False),
    Column("result", LargeBinary),  # Sealed. Null while the form is in hand.
)

audit = Table(
    "audit",
    metadata,
    Column("seq", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("at", BigInteger, nullable=False),
    Column("actor", Text, nullable=False),  # operator, anonymous, machine:NAME or team:NAME
    Column("via", Text),
    Column("action", Text, nullable=False),
    Column("machine", Text),
    Column("detail", Text, nullable=False),
    Column("keep_until", BigInteger),  # Set once its actor is gone.
    Index("audit_by_expiry", "keep_until"),
    Index("audit_by_actor", "actor", "seq"),
    Index("audit_by_machine", "machine", "seq"),
)

# One row at most.
alert_hooks = Table(
    "alert_hooks",
    metadata,
    Column("host", Text, primary_key=True),
    Column("url", Text, nullable=False),  # Encrypted by the vault, as is the secret: for a chat's webhook it is one.
    Column("secret", Text, nullable=False),
    Column("checked_at", BigInteger),
    Column("told", Text, nullable=False),  # The keys of the concerns that the operator knows of, one on each line.
    Column("told_at", BigInteger),
    Column("answer", Text),
    Column("is_failing", Boolean, nullable=False),
    Column("kind", Text, nullable=False, server_default="webhook"),
    Column("extras", Text),  # As a doorbell's.
    Column("tried_at", BigInteger),
    Column("failing_since", BigInteger),
)

# The assistant connector's keys. One row at most.
assistant_keys = Table(
    "assistant_keys",
    metadata,
    Column("fingerprint", Text, primary_key=True),
    Column("secret", Text, nullable=False),  # Encrypted by the vault.
    Column("taken_through", BigInteger, nullable=False),  # The last entry of its box that it has taken in.
)

assistant_links = Table(
    "assistant_links",
    metadata,
    Column("id", Text, primary_key=True),
    Column("machine", Text, nullable=False),
    Column("link", Text, nullable=False),  # In JSON.
    Column("sessions", Text),  # The names that a tunnel machine last listed over it, with spaces between them.
    Index("assistant_links_by_machine", "machine"),
)

# The assistant's mail. Its text stays sealed, so a dump without the vault's key shows none.
assistant_mail = Table(
    "assistant_mail",
    metadata,
    Column("seq", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("id", Text, nullable=False),
    Column("folder", Text, nullable=False),  # in, out or copy
    Column("sender", Text, nullable=False),
    Column("recipient", Text, nullable=False),
    Column("forwarded_by", Text),
    Column("link", Text, nullable=False),
    Column("thread", Text, nullable=False),
    Column("participants", Text, nullable=False),  # Addresses, separated by spaces.
    Column("reply_to", Text),
    Column("sent_at", BigInteger, nullable=False),
    Column("kept_at", BigInteger, nullable=False),
    Column("bytes", Integer, nullable=False),
    Column("state", Text),  # Of its own mail: held, delivered, refused or expired.
    Column("reason", Text),
    Column("is_unread", Boolean, nullable=False),  # Its own mail is unread once it has failed.
    Column("item", LargeBinary, nullable=False),
    Index("assistant_mail_by_id", "id", unique=True),
    Index("assistant_mail_by_thread", "thread"),
    Index("assistant_mail_by_state", "state", "kept_at"),
    Index("assistant_mail_by_age", "is_unread", "kept_at"),
)

# Programs that registered themselves for OAuth.
clients = Table(
    "clients",
    metadata,
    Column("id", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("redirect_uris", Text, nullable=False),  # Separated by spaces.
    Column("secret", Text),  # Its digest. A public client has none.
    Column("registered_at", BigInteger, nullable=False),
    Column("was_allowed", Boolean, nullable=False),
)

# Each time that the operator let an assistant in. Its tokens are in `passes`.
sign_ins = Table(
    "sign_ins",
    metadata,
    Column("id", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("client", Text),  # None for a bearer token, as are the next two.
    Column("redirect_uri", Text),  # As the client gave it, if it did.
    Column("challenge", Text),
    Column("made_at", BigInteger, nullable=False),
    Column("issued_at", BigInteger),  # When it last got tokens. None while its code waits.
    Column("used_at", BigInteger),
    Column("expires_at", BigInteger, nullable=False),
)
