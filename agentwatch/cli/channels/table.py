"""The command table's rows for topics, queues and jobs."""

from agentwatch import limits
from agentwatch.cli.core import values
from agentwatch.cli.core.spec import LIMIT, PULLS_LATER, SINCE, Arg, Command, Need
from agentwatch.times import MINUTE, SECOND
from agentwatch.wire.ids import typed_id
from agentwatch.wire.names import channel_address

_CHANNEL = Arg("TEAM/NAME", "the team, and 1 to 32 characters of a-z, 0-9 and -", channel_address, dest="address")
_TOPIC, _QUEUE = _CHANNEL._replace(help="the topic"), _CHANNEL._replace(help="the queue")
_JOB = Arg("ID", "a job's id, or its first 8 or more characters", typed_id)
_BATCH = Arg("--batch B", "the batch's name", values.batch_name)
_JOB_OR_BATCH = (
    _JOB._replace(name="[ID]", dest="only_id"),
    _BATCH._replace(name="[--batch B]", help="in place of ID: all such jobs of that batch", dest="only_batch"),
)
_CHANGED = '{"id", "state"}; with --batch, {"batch", "jobs": [ID]}'
_LEASE = Arg(
    "[--lease DURATION]", "how long a worker has the job unless it extends that; by default, the queue's", values.lease
)
_TEXT = (Arg("[--text TEXT]", "the text"), Arg("[--text-file FILE]", "read the text from a file; - is stdin"))
_ATTACH = (
    Arg("[--attach FILE]...", "as for `mail send`", values.path_or_dash),
    Arg("[--attach-name NAME]", "the file name for --attach -"),
)
_ALLOW_SECRET = Arg("[--allow-secret]", "send what seems to contain a key or a token")
_QUEUE_JSON = '{"queue", "waiting", "taken", "failed", "oldest", "lease_seconds", "attempts"}'
_SENT = "as that of mail reply"

_TOPICS = (
    Command(
        "topic create",
        "channels.topics.create",
        PULLS_LATER,
        "Create a topic. `mail send TEAM/NAME` then posts to it.",
        (_CHANNEL,),
        '{"topic", "followers"}',
    ),
    Command(
        "topic list",
        "channels.topics.listing",
        PULLS_LATER,
        "List the topics of this machine's teams.",
        (LIMIT,),
        '{"topics": [{"topic", "followers", "following", "unread"}], "more"}',
    ),
    Command(
        "topic follow",
        "channels.topics.follow",
        PULLS_LATER | Need.AGENT,
        "Get each later post in this agent's inbox.",
        (_TOPIC, Arg("[--ring]", "be woken for each, as for mail")),
        '{"topic", "following", "ring"}',
    ),
    Command(
        "topic unfollow",
        "channels.topics.unfollow",
        PULLS_LATER | Need.AGENT,
        "Stop following a topic.",
        (_TOPIC,),
        '{"topic", "following", "ring"}',
    ),
    Command(
        "topic read",
        "channels.topics.read",
        PULLS_LATER,
        "Print a topic's latest posts, oldest first. It need not be followed. Marks nothing read.",
        (
            _TOPIC,
            SINCE,
            Arg("[--start ID]", "begin at this post", typed_id),
            Arg("[--page N]", "which page of the first post, if it is long", values.count, "1"),
            LIMIT,
        ),
        '{"topic", "messages": [ENVELOPE with "text"], "more", "synced"}',
    ),
    Command(
        "topic remove",
        "channels.topics.remove",
        PULLS_LATER,
        "Remove a topic with its posts. For the team's owner.",
        (_TOPIC,),
        '{"topic", "followers"}',
    ),
)

_JOBS = (
    Command(
        "queue create",
        "channels.queues.create",
        PULLS_LATER,
        "Create a queue, or as the team's owner change one. `mail send` and `mail ask` then add a job to it.",
        (
            _CHANNEL,
            _LEASE._replace(
                help=f"how long a worker has a job unless it extends that; at first {limits.LEASE // MINUTE}m"
            ),
            Arg("[--attempts N]", f"how often a job is tried; at first {limits.ATTEMPTS}", values.attempts),
        ),
        _QUEUE_JSON,
    ),
    Command(
        "queue list",
        "channels.queues.listing",
        PULLS_LATER,
        "List the queues of this machine's teams.",
        (LIMIT,),
        f'{{"queues": [{_QUEUE_JSON}], "more"}}',
    ),
    Command(
        "queue remove",
        "channels.queues.remove",
        PULLS_LATER,
        "Remove a queue, and cancel its open jobs. For the team's owner.",
        (_QUEUE,),
        '{"queue", "cancelled"}',
    ),
    Command(
        "job add",
        "channels.sender.add",
        PULLS_LATER,
        "Add one job for each line of a file. Safe to repeat.",
        (_QUEUE, Arg("--each FILE", "blank lines are skipped; - is stdin"), _BATCH, _ALLOW_SECRET),
        '{"batch", "jobs": [ID]}',
    ),
    Command(
        "job wait",
        "channels.sender.wait",
        PULLS_LATER,
        "Wait until a batch has no open job or a worker asks, and print the results. Exit 1 unless all are done.",
        (_BATCH, Arg("[--timeout S]", "seconds until exit 1", values.seconds, str(limits.MAIL_WAIT // SECOND))),
        '{"batch", "jobs": [{"id", "state", "result", "reason", "result_id", "attachments"}], "waiting"}',
    ),
    Command(
        "job list",
        "channels.sender.listing",
        PULLS_LATER,
        "List the latest jobs that this machine has added.",
        (
            _BATCH._replace(name="[--batch B]", dest="only_batch"),
            Arg("[--state S]", "queued, held, taken, done, failed, cancelled, refused or expired", values.job_state),
            LIMIT,
        ),
        '{"jobs": [{"id", "queue", "batch", "state", "reason", "result_id"}], "more", "synced"}',
    ),
    Command(
        "job retry",
        "channels.sender.retry",
        PULLS_LATER,
        "Add a job again that has ended with no result. It keeps its id.",
        _JOB_OR_BATCH,
        _CHANGED,
    ),
    Command(
        "job cancel",
        "channels.sender.cancel",
        PULLS_LATER,
        "Cancel a job. A worker that has it loses its lease.",
        _JOB_OR_BATCH,
        _CHANGED,
    ),
    Command(
        "job take",
        "channels.worker.take",
        PULLS_LATER,
        "Lease the oldest free job, and print it. With none, exit 1.",
        (_QUEUE, Arg("[--timeout S]", "seconds to wait for one", values.seconds, "0"), _LEASE),
        '{"job": ENVELOPE with "text", "attempt", "lease_id" and "lease_until"}',
    ),
    Command(
        "job done",
        "channels.worker.done",
        PULLS_LATER,
        "Send a job's result to its sender, and end the job.",
        (_JOB, *_TEXT, *_ATTACH, _ALLOW_SECRET),
        _SENT,
    ),
    Command(
        "job fail",
        "channels.worker.fail",
        PULLS_LATER,
        "End this attempt. After the last, the job's sender is told why.",
        (_JOB, *_TEXT, _ALLOW_SECRET),
        '{"id", "state": "held"|"failed", "attempt"}',
    ),
    Command(
        "job extend",
        "channels.worker.extend",
        PULLS_LATER,
        "Start a job's lease afresh.",
        (_JOB, _LEASE._replace(help="by default, as long as before")),
        '{"id", "lease_until"}',
    ),
    Command(
        "job release",
        "channels.worker.release",
        PULLS_LATER,
        "Hand a job back. It does not count as an attempt.",
        (_JOB,),
        '{"id", "state"}',
    ),
    Command(
        "job ask",
        "channels.worker.ask",
        PULLS_LATER,
        "Put a question to a job's sender, and keep the job.",
        (_JOB, *_TEXT, *_ATTACH, _ALLOW_SECRET),
        _SENT,
    ),
    Command(
        "job run",
        "channels.run.run",
        PULLS_LATER,
        "Run a command for one job after another: stdin is the job, stdout the result, and a non-zero exit a failure.",
        (
            _QUEUE,
            Arg(
                "[--idle S]",
                "exit after this many seconds with no job; by default, never",
                values.seconds,
                dest="patience",
            ),
            _LEASE,
            _ALLOW_SECRET,
            Arg(
                "-- COMMAND...",
                "gets AGENTWATCH_JOB_ID, _FROM, _ATTEMPT, _IN (the attachments) and _OUT (files to attach)",
            ),
        ),
        '{"done", "failed", "lost"}',
    ),
)

SECTIONS = {"Queues and jobs": _JOBS, "Topics": _TOPICS}
