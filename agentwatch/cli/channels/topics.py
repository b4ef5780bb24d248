"""The `topic` commands."""

from functools import partial

from agentwatch import errors, limits
from agentwatch.cli.core.console import counted, row, with_rest
from agentwatch.cli.core.hints import runnable
from agentwatch.cli.core.run import Run
from agentwatch.cli.mail import envelopes, transcript
from agentwatch.machine.operations import channels
from agentwatch.machine.store import messages, stored_channels
from agentwatch.machine.store.messages import Message
from agentwatch.program import command_line
from agentwatch.wire.encoding import Json
from agentwatch.wire.ids import complete
from agentwatch.wire.routes import REMOVED, RINGING

_READER = "reader"  # Keeps what a shell with no agent has read.


def create(run: Run) -> None:
    address, topic = run.args.address, channels.create(run.visit, run.args.address, "topic")
    line = runnable(f"{address} is a topic. To get its posts: agentwatch topic follow {address}")
    run.console.show({"topic": str(address), "followers": topic.followers}, [line])


def remove(run: Run) -> None:
    address, topic = run.args.address, channels.remove(run.visit, run.args.address, "topic")
    line = f"Removed {address}, which had {counted(topic.followers, 'follower')}."
    run.console.show({"topic": str(address), "followers": topic.followers}, [line])


def listing(run: Run) -> None:
    records, lines = list[Json](), []
    with run.visit.open() as machine:
        found, agent = channels.every(run.visit, machine, "topic"), run.visit.named_agent or ""
        for channel, topic in found[: run.args.limit]:
            is_following = stored_channels.is_following(machine.store, channel.id, agent)
            unread = messages.count_unread_over(machine.store, agent, channel.id)
            records.append(
                {
                    "topic": str(channel.address),
                    "followers": topic.followers,
                    "following": is_following,
                    "unread": unread,
                }
            )
            lines.append(
                row(
                    channel.address,
                    counted(topic.followers, "follower"),
                    is_following and "following",
                    unread and f"{unread} unread",
                )
            )
    more, none = len(found) - len(records), runnable("No topics. Run: agentwatch topic create TEAM/NAME")
    run.console.show({"topics": records, "more": more}, with_rest(lines, more) or [none])


def follow(run: Run) -> None:
    address, rings = run.args.address, run.args.ring
    unsent = channels.follow(run.visit, address, RINGING if rings else None)
    effect = "is woken for each post" if rings else "sees its posts when it looks"
    line = f"{run.visit.agent} follows {address}, and {effect}."
    run.show({"topic": str(address), "following": True, "ring": rings}, [line], unsent)


def unfollow(run: Run) -> None:
    address = run.args.address
    unsent = channels.follow(run.visit, address, REMOVED)
    run.show(
        {"topic": str(address), "following": False, "ring": False},
        [f"{run.visit.agent} no longer follows {address}."],
        unsent,
    )


def read(run: Run) -> None:
    args, visit = run.args, run.visit
    visit.policy = visit.policy._replace(default_agent=_READER)
    with visit.open(reads_no_mail=True) as machine:
        page = channels.read(
            visit, machine, args.address, args.since(machine.clock()) if args.since else None, args.limit
        )
        ids, text_of = [post.id for post in page.messages], partial(messages.text_of, machine.store)
        if args.start and (start := complete(args.start, ids)) is None:
            raise errors.UnknownId(
                f"{args.start} is not among the latest posts.", "Raise --limit, or leave out --start."
            )
        posts = page.messages[ids.index(start) :] if args.start and start else page.messages
        frame = partial(_frame, envelopes.View(visit.agent, machine.clock()))
        shown = transcript.fit(posts, text_of, frame, args.page, limits.PAGE_BYTES - transcript.FOOTER_BYTES)
        wanted = posts if run.console.as_json else []
        records = [
            each | {"text": text_of(post)}
            for post, each in zip(wanted, envelopes.records(machine, wanted), strict=True)
        ]
    lines = [
        row(f"topic {args.address}", page.more and f"{page.more} earlier; --limit {len(ids) + page.more} shows all"),
        *shown.lines,
    ]
    if shown.rest:
        flags = ("--start", shown.rest[0].id, "--page", shown.next_page, "--limit", len(ids) + limits.ROWS)
        lines.append(f"next: {command_line('topic', 'read', args.address, *flags, agent=visit.agent)}")
    record = {"topic": str(args.address), "messages": records, "more": page.more, "synced": visit.synced}
    run.console.show(
        record, [*lines, row("end", counted(len(shown.finished), "post"), shown.rest and f"{len(shown.rest)} more")]
    )


def _frame(view: envelopes.View, post: Message, quoted: list[str], page: str | None) -> list[str]:
    return [view.line(post, "unread" if post.is_unread else None, page), *quoted]
