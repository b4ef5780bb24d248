"""Editing JSON and TOML in place. The standard library's parsers are the judges."""

import copy
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentwatch.setup.formats.changes import rewritten
from agentwatch.setup.formats.jsonc import Jsonc
from agentwatch.setup.formats.toml import Toml

tomllib = pytest.importorskip("tomllib")

KEYS = st.sampled_from(["a", "b", "two words", "x.y", "é"])
SCALARS = st.booleans() | st.text('a"\\#/*,]}\n é', max_size=4)
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner), max_leaves=8)
OBJECTS = st.dictionaries(KEYS, VALUES)

TOML = '''\
# Top.
model = "o3"  # Why.
when = 1979-05-27 07:32:00Z
big = 1_000
prompt = """
[sandbox]
roots = ["in a string"] \\"""
"""
literal = \'\'\'it's # here\'\'\'
features.dotted = true

[sandbox]  # About it.
roots = [
    "/one",  # First.
    '/two'  # Last.
]
inline = { on = false, deep.er = [] }

[[hooks.Stop]]
matcher = "*"
[[hooks.Stop]]
[hooks.Stop.env]
A = "b"

[projects."/a b".sub]
trust = "yes"
'''
JSONC = """\
// Top.
{
    /* Before. */ "a": [1, 2.50, "//no"], // Why.
    "lines": [
        "one", // First.
        "two" // Last.
    ],
    "trailing": {
        "x": true,
    },
    "empty": [ /* Nothing yet. */ ]
    // The end.
}
"""


def plain(text):
    """The JSON without its comments and trailing commas."""
    for extra in (r"//[^\n]*|/\*.*?\*/", r",(?=\s*[]}])"):
        text = re.sub(rf'("(?:[^"\\]|\\.)*")|{extra}', lambda match: match[1] or "", text)
    return json.loads(text)


def add(data, keys, value):
    for key in keys[:-1]:
        data = data.setdefault(key, {})
    data[keys[-1]].append(value) if isinstance(data.get(keys[-1]), list) else data.update({keys[-1]: value})


@given(OBJECTS, OBJECTS, st.sampled_from([None, 2, "\t"]))
def test_any_json_becomes_any_other(before, after, indent):
    text = json.dumps(before, indent=indent).replace("\n", " // A comment.\n")
    assert plain(rewritten(Jsonc, text, after)) == after


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("kind", "text", "keys"),
    [
        *((Jsonc, JSONC, keys.split()) for keys in ("a", "lines", "empty", "new", "trailing y", "new deep er")),
        *((Toml, TOML, keys.split()) for keys in ("new", "sandbox new", "sandbox roots", "sandbox inline new")),
        *((Toml, TOML, keys.split()) for keys in ("features new", "features proxy on", "projects new", "new a.b c")),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, list) else "",
)
@pytest.mark.parametrize("value", [True, {"k": ["é\\", '"'], "t": {"u": "v"}}], ids=["flag", "table"])
def test_an_addition_keeps_every_character_and_is_undone_exactly(kind, text, keys, newline, value):
    text, judge = text.replace("\n", newline), plain if kind is Jsonc else tomllib.loads
    ours, expected = copy.deepcopy(kind(text).data), judge(text)
    for data in (ours, expected):
        add(data, keys, value)
    edited = rewritten(kind, text, ours)
    assert judge(edited) == expected
    characters = iter(edited)
    assert all(each in characters for each in text)
    assert set(re.findall("\r?\n", edited)) == {newline}
    assert rewritten(kind, edited, kind(text).data) == text


@pytest.mark.parametrize(
    "text",
    [
        "a = ",
        "a = 1 b = 2",
        "a = 1\na = 2",
        "[a]\n[a]",
        "a = 1\n[a.b]",
        'a = "open',
        "a = [1 2]",
        "[a",
        "= 1",
        "a = yes",
    ],
)
def test_what_is_not_toml_is_refused(text):
    with pytest.raises(tomllib.TOMLDecodeError):
        tomllib.loads(text)
    with pytest.raises(ValueError, match=r"line \d is not valid|it ends too early"):
        Toml(text)
