"""Every limit, with its reason. Durations are in milliseconds."""

from typing import NamedTuple

from agentwatch.times import DAY, HOUR, MINUTE, SECOND

KIB = 1024
MIB = 1024 * KIB

# Items
TEXT_BYTES = 256 * KIB  # More than a model should be handed in one piece.
ITEM_BYTES = TEXT_BYTES + 64 * KIB  # A full text, with room for its route, header and seal.
ROUTE_BYTES = 16 * KIB  # Fits a receipt that names RECEIPT_IDS.
TEXTLESS_BYTES = ROUTE_BYTES + 4 * KIB  # An item that has no text. Some of these get room more easily.
RECEIPT_IDS = 500  # A backlog of 10,000 is confirmed in 20 items.
PARTICIPANTS = 32  # Each message costs one copy for each participant.
RECIPIENTS = 20  # Of one send. An answer from each stays within the loop guard's default.
HOLD = 7 * DAY  # A machine may stay frozen for a week and miss nothing.
LONG_HOLD = 30 * DAY  # For receipts, attachments and a link's end, which wait for a party that is frozen for longer.
TRACE_LIFE = 2 * HOLD  # From its post. The operator has a week to look into a mail that expired.
TRACED_REFUSALS = 100  # An hour, for one machine. They fill no box, so no other quota bounds them.
CLOCK_SKEW = 5 * MINUTE  # How far two clocks may differ before one of them counts as wrong.

# Attachments
ATTACHED_BYTES = 25 * MIB  # In one mail, as with email.
ATTACHMENTS = 20  # In one mail. Their keys and names fit an item's header.
CHUNK_BYTES = 512 * KIB  # One request, and all of a file that is in memory. It is part of the format.
FOLDER_ENTRIES = 10_000  # In one attached folder. Each takes an inode and a block of its reader's disk.
FOLDER_PATH_BYTES = 600  # Inside an attached folder. macOS allows 1,024 for the whole path.
FILE_NAME_BYTES = 200  # File systems allow 255, and a taken name gets a number.
UPLOAD_LIFE = DAY  # For an upload whose mail has not come, as when its machine froze.
SAVE_GRACE = 3 * DAY  # To save the attachments of a mail that was read late. It spans a weekend.

# Questions. Both count from the first read.
QUESTION_REMINDERS = (15 * MINUTE, HOUR)  # The run may have died, or the chat that it told may have missed that.
ANSWER_WAIT = 2 * HOUR  # Then the sender is told. The run of the last reminder has had an hour.
NOTICE_HOLD = 2 * HOUR  # For mail that bounced in a crowded box. By then its notice has rung three times.

# Exchanges
BATCH_ITEMS = 500  # Items in one request or reply: bounds a transaction on either side.
BATCH_BYTES = 1 * MIB  # In each direction, on a line that has proved quick. The item that passes it still goes.
FIRST_BATCH_BYTES = 128 * KIB  # Before a command has measured its line.
LEAST_BATCH_BYTES = 8 * KIB  # Also the largest post that is sent on the off chance.
BATCH_TIME = 5 * SECOND  # What an exchange should take, and so what a kill or a break can cost.
BODY_BYTES = 4 * MIB  # A full batch in base64, with room to spare.
FAILING_POSTS = 50  # Remembered, so that later commands try all others first.
LOOKUPS = 20  # Questions that ride on one exchange.
LONG_POLL = 50 * SECOND  # Under the 60 s after which most proxies cut a silent connection.
POLL_FALLBACK = 15 * SECOND  # The longest pause between tries where long polls do not get through.

# A machine's time limits
CONNECT_TIMEOUT = 4 * SECOND  # Allows two lost SYN packets.
ANSWER_TIMEOUT = 10 * SECOND  # Silence from a provisioner that took the connection.
RETRY_PAUSES = (SECOND // 10, 4 * SECOND // 10)  # Enough for a dropped connection or a proxy's hiccup.
RETRY_WINDOW = 2 * SECOND  # A request that took longer to fail is not tried again.
REQUEST_DEADLINE = 20 * SECOND  # One request in all, plus the time that its bytes would take on the slowest line.
SLOWEST_LINE = 4 * KIB  # Bytes a second. A transfer that drips more slowly counts as stalled.
UPLOAD_SILENCE = 50 * SECOND  # Buffers on the way hide an upload's progress. This is the most that is allowed for it.
FREEZE = 3 * SECOND  # A process that did not run for this long was stopped, or its VM was.
FREEZES = 3  # In one request, before it counts as failed.
BACKLOG_TIME = 20 * SECOND  # After this, a command leaves the rest of a backlog to the next.
BACKLOG_TIME_BY_ID = 5 * SECOND  # The same, once it has the mail that it was asked for.
DISKLESS_BACKLOG_TIME = 10 * MINUTE  # A run with no disk can do nothing before it has read its whole box.
OUTAGE_WAIT = 20 * SECOND  # The first send of an outage outlasts a restart: its VM may freeze when the run ends.
OUTAGE_PAUSE = SECOND // 2  # Between its tries.
TWIN_WINDOW = 10 * MINUTE  # In which a send that was killed and is typed again counts as the same.
PIPE_WAIT = SECOND  # In `COMMAND > fifo & agentwatch ...`, the writer may be the second to open it.
LOCK_WAIT = 90 * SECOND  # Inside the two minutes that agents' shell tools allow.
LEAST_LOCK_WAIT = SECOND  # Under a --timeout that has run out: enough for an ordinary command to finish.
MAIL_WAIT = 10 * MINUTE  # `wait mail` by default.
REPLY_WAIT = MINUTE  # `mail ask` by default: inside a shell tool's limit.

# Links
REQUEST_LIFE = DAY  # An approval any later would surprise the agent that asked.
LISTED = 20  # Agents in the list that a mailbox machine sends.
LIST_STALE = HOUR  # How far that list may lag before it costs a post.

# Teams
TEAM_NAME_CHARS = 15  # With a dash and 16 characters of a fingerprint, that is a machine's name.
TEAMS = 20  # Of one machine, with those that it has left. Each exchange names them all.
SEATS = 1000  # By default.
LIVE_TOKENS = 100  # Every member stores the charter, which has them all.
CHARTER_BYTES = 192 * KIB  # Four times that many tokens, since ended ones stay for LONG_HOLD.
SEAT_BODY = 512 * KIB  # A charter and a machine's descriptions, in base64.
TOKEN_LIFE = 90 * DAY  # By default. A leak that nobody notices has an end.
TOKEN_USE = DAY  # By default, to join with a token that is for one machine.
TOKEN_WARNING = 7 * DAY  # Before a shared token expires.
MEMBER_IDLE = DAY  # By default. A VM that is stopped overnight keeps its seat.
DESCRIPTION_CHARS = 200  # One line of `who`.
DESCRIPTION_BYTES = 3 * KIB  # The same in any script, signed and sealed.
DESCRIBED = 50  # Agents of one machine. Their descriptions travel together.
WHO_PAGE = 200  # Agents in one answer.

# Topics, queues and claims
CHANNELS = 200  # Topics and queues of one team. One answer lists them all.
LEASE = 15 * MINUTE  # By default. Long enough for an agent's turn, and short enough to wait out if it dies.
ATTEMPTS = 3  # By default. A job that kills its worker must not kill them all.
FORMER_LEASES = 20  # Of one job. A result under any other is taken to be from before a restore.
LEASE_CHECK = 30 * SECOND  # At most, between a worker's extensions. So it soon learns of a cancellation.
FAILURE_CHARS = 1000  # Of a worker's reason, which goes into a notice.
BATCH_JOBS = 10_000  # In one file. A sender's share of a box has room for a few such batches.
BATCH_FILE_BYTES = 64 * MIB
QUEUE_RUNS = 4  # By default, the workers that a queue's doorbell keeps going.
QUEUE_RINGS_PER_HOUR = 30  # By default.
RUN_START = 5 * MINUTE  # From a ring to its worker's first take. A VM has to boot, and an agent to read its prompt.
RUN_TURN = 5 * SECOND  # From a worker's result to its next take, in which it still counts as a run.
UNTAKEN = 3 * RUN_START  # For which jobs may wait with no take before the operator is told.
CLAIM_TIME = HOUR  # By default.
CLAIM_LONGEST = DAY  # A claim that its agent forgot must not stop the others for longer.
CLAIM_PATTERNS = 100
CLAIM_TEXT_BYTES = 16 * KIB  # All patterns of one claim.
CLAIM_BYTES = CLAIM_TEXT_BYTES + 4 * KIB  # The same, signed and sealed.
CLAIM_PAGE = 100  # Claims in one answer. The largest fit into BODY_BYTES.
MACHINE_CLAIMS = 100  # Live ones, in one team.
TEAM_CLAIMS = 2000  # Each claim command opens them all.
PATTERN_CHARS = 1000  # With the next two, this bounds the work that one member's pattern makes for the others.
PATTERN_NAMES = 32
PATTERN_STARS = 10

# Copies of a home
STAMP_LIFE = MINUTE  # A home draws a new stamp no more often, since each costs the provisioner a write.
FORMER_STAMPS = 50  # Remembered for each machine. Copies that take turns are noticed within this many.
RIVAL_LIVE = 10 * MINUTE  # For which another home that used the key may still run, if it has not been back.
COPIES_NEWS = DAY  # For which two homes that took turns are reported.

# Calls
CALL_LIFE = 20 * SECOND  # From a call to its deadline: a few `bd` commands, behind another caller's.
CALL_LONGEST = MINUTE  # What a gateway allows, whatever deadline a caller names.
CALL_RETURN = 3 * SECOND  # For the result of a call that ended at its deadline.
CALLS_AT_ONCE = 16  # At a gateway. Each is a thread, and all but one for each board wait.
CALL_TEXT_BYTES = 32 * KIB  # It becomes an argument of `bd`, and its database holds 64 KiB.
BD_WORDS = 64  # In one command.
BOARD_ROWS = 10_000  # Tasks or comments in one listing.
BD_OUTPUT = 100 * KIB  # Of `board bd`: fits a result even where JSON doubles it.
BD_JSON = 16 * MIB  # What the gateway reads from `bd` for itself.
CLAIM_LIFE = DAY  # With no board call: its agent is gone.
BOARD_WATCH = 30 * SECOND  # Between looks for answers and comments. Each look runs `bd`.
BD_LEASE_MARGIN = 3 * MINUTE  # Left of the 5-minute lease of `bd` 1.x when it is renewed: several looks can fail.
BOARD_PAGE_WAIT = 10 * SECOND  # For `bd`, on the viewer's page: half a call's life, so a call behind it has time.
BOARD_PAGES_AT_ONCE = 4  # Threads of their own, so that a `bd` that hangs holds up no other page.
LATELY_CLOSED = 7 * DAY  # The closed tasks that a board's page shows. All of them would grow for ever.

# A gateway
GATEWAY_GRACE = 20 * SECOND  # Between two of its polls, before it counts as asleep. More than POLL_FALLBACK.
GATEWAY_TICK = SECOND // 5  # Between looks at whether a command or a hook has changed a file.
GATEWAY_ROUND = 5 * SECOND  # Between rounds when none has.
GATEWAY_START = 30 * SECOND  # `restart` waits this long: for calls in hand, then for the new process.
START_WATCH = 2 * SECOND  # `session start` sees a program through its first moments, unless a hook reports sooner.
TMUX_DEADLINE = 3 * SECOND  # It answers in milliseconds, unless its server is stopped.
TYPING_PAUSE = 30 * SECOND  # After a person's last key in a pane. Less would cut into a pause for thought.
ENTER_DELAY = SECOND // 2  # Codex takes an Enter that comes sooner for a new line.
WAKE_DEADLINE = 10 * MINUTE  # For a wake command, beyond its --eta.
LOGINS = 20  # Browsers that one user is logged in to.

# Hooks
HOOK_INTERVAL = 30 * SECOND  # An agent calls a tool every few seconds, and must not pay for an exchange each time.
HOOK_TIME_LIMIT = 2 * SECOND  # For the provisioner. `hooks.fast_path` has the limits of the event itself.
HOOK_TIMEOUT = 10 * SECOND  # What the host is told to allow.
HOOK_PARTING_TIMEOUT = 3 * SECOND  # The most that Codex allows a hook after Esc, or at the end of a session.
WAITER_LIFE = 21 * DAY  # In one idle spell. A timer of Node.js overflows at 24 days.
CODEX_THREAD_LINGERS = 65 * SECOND  # Its daemon ends a thread 60 s after the terminal has closed.
WAITER_SETTLING = SECOND  # For Claude Code to note that a turn has begun.
HOOK_NAMED = 10  # Mails that one notice names.
TURN_LONGEST = HOUR  # Without a step. A prompt in another conversation of that pane then ends it.

# `agentwatch mcp`
TOOL_WAIT = 45 * SECOND  # For an answer. Codex gives a tool 60 s, and the last exchange may take ANSWER_TIMEOUT.
TOOL_LOCK_WAIT = 10 * SECOND  # Leaves time for OUTAGE_WAIT within those 60 s.
RESULT_WAIT = MINUTE  # For a host to take a result. After that, its mail stays unread.
RESULT_BYTES = 8000  # Of mail in one result. Codex cuts the middle out of a result of 12,000.
RESULT_TEXT_BYTES = 6000  # One page of a text. The rest is for the largest envelope.
RESULT_NOTES = 3  # In one result. An exchange can meet hundreds of refusals, and each has its notice.

# A machine's records
STATE_BYTES = 32 * MIB  # One state file. That is some 40,000 links.
AGENTS = 1000  # All their names fit into one exchange.
AGENTS_NAMED = 20  # Up to this many are named in each exchange. Of more, only the changes are.
CONVERSATIONS = 100  # Hosts make a new id for each chat and never say when one is over.
MESSAGING_CHARS = 400  # One line of a refusal.
SET_ASIDE = 200  # Bad items kept for another try; bounds what a hostile provisioner can leave on disk.
RESERVE_BYTES = 256 * KIB  # Kept on disk, so that `mail prune` has room for its journal when all else is full.
LOG_BYTES = 256 * KIB  # Each of the event log's two files: some thousands of events.

# Output
ROWS = 50  # Agents pay for every line.
SEARCH_WORDS = 50  # Each can be one more test of every text.
SEARCH_CHARS = 1000  # Of all the words. The index takes memory for each part of a word, as between two dots.
PAGE_BYTES = 20_000  # Agents' shell tools cut longer output.

# Registration
CODE_LIFE = 10 * MINUTE  # Long enough to walk to another screen.
CODES_PER_NAME = 10  # Anyone may ask for a code, so the open ones are bounded.
INVITE_LIFE = DAY  # By default. A script runs soon, and the file tends to stay behind.

# Doorbells
RING_MERGE = 60 * SECOND  # A run that was just started will find the later mail too.
RING_HOLD = 60 * SECOND  # The time that an agent in `wait mail` has to read before a ring starts a second run.
RING_REMINDERS = (15 * MINUTE, HOUR, DAY)  # A run may die before it reads. The last step repeats.
RING_RETRY_FIRST = 2 * SECOND  # Most failures are a receiver that is restarting.
RING_RETRY_LAST = 900 * SECOND  # A repaired receiver hears within a quarter of an hour.
RING_RETRY_AFTER = DAY  # The longest Retry-After that is honoured: platforms have daily quotas.
RING_DEADLINE = 10 * SECOND  # A receiver should answer first and work afterwards.
RING_BYTES = 19_000  # Standard Webhooks asks for bodies under 20 kB.
RING_ANSWER_BYTES = 4 * KIB  # Enough of an answer to tell one 400 from another.
TEMPLATE_BYTES = 8 * KIB  # A custom doorbell's body, and its headers. Encoded, both fit into a form.
RINGS_AT_ONCE = 2000  # In one process. Each is a connection, and one that hangs stays for RING_DEADLINE.
RETRY_SHARE = 0.75  # Of those, for doorbells whose last ring failed. The rest is kept for those that work.
RING_BATCH = 8  # Started or recorded in one transaction, which posts have to wait for.
RING_HANDOVER = 5 * SECOND  # How long a process that cannot open a doorbell's secret leaves its ring to one that can.

# `doorbell listen`
LISTENER_CONNECTIONS = 32  # Each is a thread, for RING_DEADLINE at most.
LISTENER_MEMORY = 10_000  # Ids of rings, to know a repeat: weeks of the wake budget.
LISTENER_IDS = 2000  # In one run. Linux allows a variable 128 KiB.

# The provisioner's service
REQUEST_HEAD = 64 * KIB  # Of a request to the provisioner. It is also uvicorn's limit on a gateway.
REQUEST_ARRIVAL = 30 * SECOND  # From a request's first byte to its last, plus the time for its body on SLOWEST_LINE.
ANSWER_STALL = 60 * SECOND  # For a client that stops reading.
IDLE_CONNECTION = 75 * SECOND  # Longer than a proxy's, so that the proxy is the one to close.
SMALL_BODY = 64 * KIB  # Any form, and all that is read before a signature is checked.
LARGE_BODIES = 4  # Exchanges at once for one key. A machine's lock allows it one, and it may have copies.
UPLOADS_AT_ONCE = 20  # For one key. They take no lock, so each of its agents may have one.
AGENT_SEEN = HOUR  # How far the record of when an agent's name was last used may lag.
LEAST_FREE_DISK = 2 * MIB  # With less, the disk counts as full: the next batch may not fit.
DISK_FULL_MEMORY = 30 * SECOND  # It also counts as full for this long after a write that found it so.
PULL_LAG = 100  # Entries by which the record of a machine's cursor may lag, so that few exchanges write it.
CLIENTS = 50_000  # Addresses that are counted apart in one minute. The rest share one count.
STOP_GRACE = 5 * SECOND  # For work in hand when a process is told to stop.
OPEN_FILES = 10_240  # For a process that has no hard limit. macOS, where that is usual, may refuse more.
DATABASE_READERS = 6  # Threads in one process, each with a connection.
DATABASE_WAIT = 30 * SECOND  # For a turn at writing.
SHRINK_STEP = 4 * MIB  # That SQLite's file gives back in one turn at writing.
REWRITE_BYTES = 128 * MIB  # Of rows, in a file that cannot shrink in steps. Writers wait while it is rewritten, once.
DATABASE_STALL = 20 * SECOND  # After this, PostgreSQL takes the locks from a process that froze: within DATABASE_WAIT.
ANNOUNCEMENT_POLL = SECOND // 10  # Behind a pooler, how late a post at one process can wake a long poll at another.
ANNOUNCEMENT_LIFE = MINUTE  # Of the row that says so. A process that was stopped for half as long looks at every box.

# The dashboard
PASSWORD_CHARS = 12  # At least. It is the only factor.
FREE_GUESSES = 5  # Wrong passwords from one address before it has to wait.
GUESS_WAIT = 30 * SECOND  # Doubles with each further one,
GUESS_WAIT_LAST = HOUR  # up to this.
REPEAT_LIFE = MINUTE  # How long a second submit of a form gets the first one's result. Longer than any form takes.
FEW = 3  # Concerns of one kind, or agents' cards, that a page shows in full. More would fill a phone's screen.
FIRST_PAGE_ROWS = 10  # Machines. The rest have pages of their own.
SESSION_LIFE = 7 * DAY
SETUP_LIFE = DAY  # The link stays in the service's log.
AUDIT_ROWS = 5000  # For each actor, so that no machine can push out what another did.
GONE_MEMORY = (
    90 * DAY
)  # For a revoked machine's name, and its or a removed team's audit entries. Operators look rarely.

# The assistant connector
ASK_WAIT = 8 * SECOND  # By default. claude.ai wants an answer within 10 s.
TOOL_TEXT_CHARS = 20_000  # Of mail in one result: assistants cut longer ones, or pay dearly for them.
ASSISTANT_MEMORY = 90 * DAY  # For all but unread mail. What the provisioner can open, it should not keep for ever.
ASSISTANT_LAG = 10 * MINUTE  # It takes mail in within a second. After this long, something is wrong.
LOST_LINKS = 20  # With one machine, in one hold. Ending a lost link takes room for good, and a machine can invent them.
SIGN_IN_CODE_LIFE = 5 * MINUTE  # A client redeems it at once.
ACCESS_LIFE = DAY  # Each request is checked, so revoking needs no short life; and each renewal can go wrong.
REFRESH_LIFE = 90 * DAY  # From the last renewal: an assistant that is out of use loses its access.
REFRESH_RACE = MINUTE  # A spent refresh token that comes this soon is a second worker of the client, not a thief.
NEW_CLIENTS = 1000  # Anyone may register one. Of those never allowed in, the latest are kept.
IDLE_CLIENTS = 100  # Of those that were allowed in and have no sign-in left, the latest are kept.
REDIRECT_URIS = 10  # Of one client.
REDIRECT_CHARS = 500
CLIENT_DOCUMENT_BYTES = 5 * KIB  # What the draft on client ID metadata documents recommends.
CLIENT_DOCUMENT_TIME = 5 * SECOND  # An assistant gives the whole sign-in page 10 s.
CLIENT_DOCUMENTS_AT_ONCE = 16  # In one process. Anyone can make it fetch one.
NAME_CHARS = 60  # Of a client or a token: fits a row of the list.

# What needs the operator's attention
LONG_RING_DELAY = HOUR  # A doorbell that is held up for longer is worth an alert.
LONG_UNREAD = 12 * HOUR  # Three rings have gone unheeded by then.
EXPIRY_WARNING = DAY
NEARLY_FULL = 0.9  # Of a box, or of a sender's share of it.
UPDATE_GRACE = HOUR  # A machine that ran commands this long after a release should have it.
ALERT_FAILURES = 5  # Failed rings in a row before an alert: more than a receiver's restart explains.
IDLE_FAILURE = DAY  # How long a failed ring is a concern while nothing waits that would try again.
ALERT_CHECK = 5 * MINUTE  # Also the least time between two alerts.
ALERT_REMINDER = DAY
CHAT_ALERT_BYTES = 2000  # Discord refuses more characters than this. Slack and ntfy take more.

# A provisioner's new address
MOVE_RETRY = HOUR  # A machine that cannot reach it loses a few seconds on each try.

# Updates
UPDATE_INTERVAL = 5 * MINUTE  # A fix reaches an active machine quickly, and few commands pay for the check.
CRASH_NEWS = DAY  # How long a machine reports a crash. One that recurs is reported anew.
UPDATE_RETRY = 6 * HOUR  # For a build that failed. A newer one is tried at once.
UPDATE_BUDGET = 3 * SECOND  # For the manifest, and again for the download, in a command that did not ask for an update.
UPDATE_PROGRESS = 16 * KIB  # A download that gets this far within the budget goes on with the very next command.
UPDATE_TIME_LIMIT = 10 * MINUTE  # `agentwatch update` and the installer, which were asked for.
INDEX_BUDGET = 30 * SECOND  # pip or uv in an update nobody asked for. They cannot resume, so it has to be enough.
TRIAL_DEADLINE = 30 * SECOND  # A first start compiles every module, perhaps on a starved VM.
MANIFEST_BYTES = 256 * KIB  # Room for a thousand handovers.
TARBALL_BYTES = 32 * MIB  # A hundred times a release, packed or not.
TARBALL_FILES = 5000
MANIFEST_LIFE = 365 * DAY  # Bounds how long a server can hide newer releases unnoticed.
MANIFEST_WARNING = 60 * DAY  # Operators look in rarely.


class Quotas(NamedTuple):
    """The limits that the operator of a provisioner can change."""

    box_entries: int = 100_000  # Bounds a read from the start. One sender may fill half.
    box_bytes: int = 1024 * MIB  # Bounds the disk that one machine costs. One sender may fill half.
    posts_per_minute: int = 1200  # Far above conversation, far below a runaway loop.
    offers_per_hour: int = 30  # Offers need no link, so they are the one way to pester a stranger.
    rings_per_hour: int = 30  # Each ring costs a model run.
    rings_per_day: int = 200
    thread_per_ten_minutes: int = 30  # The loop guard: agents that acknowledge each other every few seconds,
    thread_per_day: int = 100  # or every few minutes.
    unsigned_per_minute: int = 1200  # From one address to one process. An install makes about 20 such requests.
    joins_per_minute: int = 600  # For each team. It bounds what a leaked token can make the provisioner store.
