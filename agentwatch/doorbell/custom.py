"""The `custom` kind: a POST whose headers and body the operator wrote, with a ring's values filled in.

Either may hold a key, so no error quotes them.
"""

import json
import re
import string
from collections.abc import Mapping
from urllib.parse import quote

from agentwatch import limits
from agentwatch.doorbell import ring
from agentwatch.errors import Usage

_NAMES = ("ids", "count", "agent", "ring_id")
_PLACEHOLDER = re.compile(r"\{\{ *([\w.-]{1,32}) *\}\}")
_HEADER = re.compile(r"([A-Za-z0-9!#$%&'*+.^_`|~-]+)[ \t]*:[ \t]*([!-~][\t -~]*)")
_OF_THE_CONNECTION = ("host", "content-length", "transfer-encoding", "connection", "upgrade", "expect")
_FORM = "application/x-www-form-urlencoded"
_JSON = "application/json"


def typed_headers(typed: str) -> dict[str, str]:
    """Read one `Name: value` from each line that is not blank or a comment."""
    headers: dict[str, str] = {}
    for number, line in enumerate(map(str.strip, _lines(typed, "headers")), start=1):
        if not line or line.startswith("#"):
            continue
        if not (header := _HEADER.fullmatch(line)):
            raise Usage(f"Line {number} of the headers is not a header.", "Write it as Name: value, in plain ASCII.")
        if (name := header[1].lower()) in _OF_THE_CONNECTION:
            raise Usage(f"Line {number} of the headers sets {name}, which the provisioner does.", "Leave it out.")
        if name in headers:
            raise Usage(f"Line {number} of the headers repeats an earlier name.", "Give each header once.")
        headers[name] = header[2]
    return headers


def typed_body(typed: str, headers: Mapping[str, str]) -> str:
    """Check a body against its content type, and undo what an editor did to its lines."""
    lines, media_type = _lines(typed, "body"), _media_type(headers)
    if media_type == _FORM:
        fields = [field for line in lines for field in map(str.strip, line.split("&")) if field]
        if not all(re.match(r'[^{"=][^=]*=', field) for field in fields):
            raise Usage("The body is not a form, as its Content-Type says.", "Write each field as NAME=VALUE.")
        return "&".join(fields)
    body = ("\r\n" if media_type.startswith("multipart/") else "\n").join(lines).rstrip()
    if body and media_type.endswith("json"):
        _require_json(body)
    return body.lstrip()


def has_placeholder(text: str) -> bool:
    return bool(_PLACEHOLDER.search(text))


def request(headers: Mapping[str, str], body: str, id: str, ring_body: bytes) -> tuple[dict[str, str], bytes]:
    """Fill in a ring's values. They have only letters, digits, spaces, /, - and _, so none ends a string or a field."""
    agent, ids = ring.parse(ring_body)
    values = {"ids": " ".join(ids), "count": str(ring.count(ring_body)), "agent": agent, "ring_id": id}

    def filled(template: str) -> str:
        return _PLACEHOLDER.sub(lambda found: values[found[1]], template)

    content = quote(filled(body), safe=string.punctuation) if _media_type(headers) == _FORM else filled(body)
    return {name: filled(value).strip() for name, value in headers.items()}, content.encode()


def _lines(typed: str, part: str) -> list[str]:
    if len(typed.encode()) > limits.TEMPLATE_BYTES:
        raise Usage(f"The limit for the {part} is {limits.TEMPLATE_BYTES:,} bytes.", "Check that it is the right text.")
    lines = re.split(r"\r\n?|\n", typed)
    for number, line in enumerate(lines, start=1):
        if "\0" in line:
            raise Usage(f"Line {number} of the {part} has a zero byte.", "Save it as text in UTF-8.")
        for name in _PLACEHOLDER.findall(line):
            if name not in _NAMES:
                raise Usage(
                    f"Line {number} of the {part} has {_marked(name)}, which is not a value of a ring.",
                    f"Use one of: {', '.join(map(_marked, _NAMES))}.",
                )
    return lines


def _require_json(body: str) -> None:
    """A placeholder is valid JSON only inside a string, so this also keeps each value a text."""
    try:
        json.loads(body, parse_int=str)
    except (json.JSONDecodeError, RecursionError) as error:
        place = f" at line {error.lineno}, column {error.colno}" if isinstance(error, json.JSONDecodeError) else ""
        raise Usage(
            f"The body is not valid JSON{place}.",
            'Put each placeholder inside a string, as in "{{ids}}". For another format, give a Content-Type header.',
        ) from None


def _media_type(headers: Mapping[str, str]) -> str:
    return headers.get("content-type", _JSON).partition(";")[0].strip().lower()


def _marked(name: str) -> str:
    return "{{" + name + "}}"
