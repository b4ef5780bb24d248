"""Adding and taking jobs of the queue crew/build."""

from tests.support.shell import until

QUEUE = "crew/build"


def take(worker, *flags):
    return worker.json("job", "take", QUEUE, *flags)["job"]


def has_none(worker):
    return worker.error("job", "take", QUEUE)["code"] == "timeout"


def add(sender, content, batch="b"):
    return sender.json("job", "add", QUEUE, "--each", "-", "--batch", batch, stdin=content)["jobs"]


def results(sender, batch="b"):
    return [job["result"] for job in sender.json("job", "wait", "--batch", batch, "--timeout", 30)["jobs"]]


def unread(host):
    """The texts of the unread mail, which this marks read."""
    return [mail["text"] for mail in host.get()]


def until_state(sender, id, state):
    until(lambda: sender.state(id) == state)


def counts(host):
    (queue,) = host.json("queue", "list")["queues"]
    return queue["waiting"], queue["taken"], queue["failed"]
