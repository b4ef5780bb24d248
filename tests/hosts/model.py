"""A scripted model on loopback, which speaks the APIs of Anthropic, OpenAI and Google. The test decides each answer."""

import itertools
import json
import queue

from tests.support.servers import Answer, Server
from tests.support.shell import PATIENCE

# The shell tool of each host, and the name of its argument.
_SHELL_TOOLS = {"Bash": "command", "bash": "command", "exec_command": "cmd", "run_shell_command": "command"}
_IDS = itertools.count()


class Turn:
    """One request of a host, which waits until the test answers it."""

    def __init__(self, model, body):
        self._model, self.body, self.answers = model, body, queue.Queue()
        history = body.get("messages") or body.get("input") or body["contents"]
        own = [n for n, each in enumerate(history) if each.get("role") in ("assistant", "model") or "arguments" in each]
        self.news = "\n".join(_texts(history[max(own, default=-1) + 1 :]))  # What came after the model last spoke.
        self.text = "\n".join(_texts(body))

    def run(self, command):
        """Call the shell tool, and return the next request, which has its output."""
        tool = next(name for name in _SHELL_TOOLS if name in self.tools)
        more = {"exec_command": {"yield_time_ms": 30_000}, "bash": {"description": "A step"}}.get(tool, {})
        return self.call(tool, {_SHELL_TOOLS[tool]: command} | more)

    def call(self, tool, arguments, **more):
        self.answers.put({"name": tool, "arguments": arguments} | more)
        return self._model.next()

    def end(self, text="The turn is over."):
        self.answers.put(text)

    def fail(self):
        self.answers.put(None)

    @property
    def tools(self):
        groups = (tool.get("functionDeclarations", [tool]) for tool in self.body.get("tools", ()))
        return [tool.get("name") for group in groups for tool in group]


class Model(Server):
    def __init__(self):
        super().__init__()
        self.turns, self.is_failing = queue.Queue(), False

    def next(self):
        return self.turns.get(timeout=PATIENCE)

    def answer(self, request):
        endings = {"/messages": _anthropic, "/responses": _openai, ":streamGenerateContent": _google}
        stream = next((endings[each] for each in endings if request.path.partition("?")[0].endswith(each)), None)
        if stream is None:
            return Answer(404)
        turn, said = Turn(self, request.json), "A summary."
        if self.is_failing:  # A host tries again.
            said = None
        elif set(turn.tools) & set(_SHELL_TOOLS):  # Other requests are for titles and the like.
            self.turns.put(turn)
            said = turn.answers.get()
        if said is None:
            return Answer(400, b'{"type": "error", "error": {"type": "invalid_request_error", "message": "No."}}')
        events = "".join(map(_server_sent, stream(said, next(_IDS))))
        return Answer(200, events.encode(), [("content-type", "text/event-stream")])


def _server_sent(event):
    return (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}\n\n"


def _anthropic(said, id):
    if isinstance(said, str):
        block, delta, reason = {"type": "text", "text": ""}, {"type": "text_delta", "text": said}, "end_turn"
    else:
        block, reason = {"type": "tool_use", "id": f"toolu_{id}", "name": said["name"], "input": {}}, "tool_use"
        delta = {"type": "input_json_delta", "partial_json": json.dumps(said["arguments"])}
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{id}", "type": "message", "role": "assistant", "model": "scripted", "content": []}
    yield {"type": "message_start", "message": message | {"usage": usage}}
    yield {"type": "content_block_start", "index": 0, "content_block": block}
    yield {"type": "content_block_delta", "index": 0, "delta": delta}
    yield {"type": "content_block_stop", "index": 0}
    yield {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}
    yield {"type": "message_stop"}


def _openai(said, id):
    if isinstance(said, str):
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": said}]}
    else:
        item = said | {"type": "function_call", "call_id": f"call_{id}", "arguments": json.dumps(said["arguments"])}
    yield {"type": "response.created", "response": {"id": f"resp_{id}"}}
    yield {"type": "response.output_item.done", "item": item}
    yield {"type": "response.completed", "response": {"id": f"resp_{id}"}}


def _google(said, id):
    part = (
        {"text": said} if isinstance(said, str) else {"functionCall": {"name": said["name"], "args": said["arguments"]}}
    )
    yield {"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}


def _texts(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each)
