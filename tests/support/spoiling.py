"""For fuzzing: well-formed records with one part replaced by any JSON."""

import json

from hypothesis import strategies as st

from agentwatch.times import LAST_TIME

# Values that pass a check of their type, or of another field's form, and then surprise the code behind it.
_AWKWARD = (
    *(0, -1, 2**31, LAST_TIME, 10**30),
    *("", "\0", "\ud800", "../..", "-x", "x" * 5000, "\x1b[2J\n"),
    *("0" * 20, "alpha", "alpha/sol", "beta/manager", "assistant", "read", "removed", "mail.list"),
)
_SCALARS = st.sampled_from(_AWKWARD) | st.none() | st.booleans() | st.integers() | st.floats() | st.text()
_ANY_JSON = _SCALARS | st.recursive(_SCALARS, lambda s: st.lists(s) | st.dictionaries(st.text(), s), max_leaves=4)


@st.composite
def spoiled(draw, value):
    if not value or not isinstance(value, dict | list) or draw(st.integers(0, 11)) == 11:
        return draw(_ANY_JSON)
    copy = value.copy()
    place = draw(st.sampled_from(list(copy) if isinstance(copy, dict) else range(len(copy))))
    copy[place] = draw(spoiled(copy[place]))
    return copy


def spoiled_line(line):
    return spoiled(json.loads(line)).map(lambda value: json.dumps(value).encode())


def spoiled_header(item):
    """Its signed bytes."""
    route, header, text = item.signed.split(b"\n")
    return spoiled_line(header).map(lambda header: b"\n".join((route, header, text)))
