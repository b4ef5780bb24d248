"""Overlap of patterns, against matching real paths with `fnmatch`."""

import random
import time
from fnmatch import fnmatchcase
from functools import cache
from itertools import product

import pytest

from agentwatch import limits
from agentwatch.errors import Malformed
from agentwatch.wire.teams.patterns import Pattern


def words(letters, longest):
    return ["".join(each) for length in range(1, longest + 1) for each in product(letters, repeat=length)]


@cache
def matches(globs, names):
    if not globs:
        return not names
    if globs[0] == "**":
        return any(matches(globs[1:], names[skipped:]) for skipped in range(len(names) + 1))
    return bool(names) and fnmatchcase(names[0], globs[0]) and matches(globs[1:], names[1:])


def matched(text, paths):
    globs = tuple((text + "**" if text.endswith("/") else text).split("/"))
    return {path for path in paths if matches(globs, tuple(path.split("/")))}


def assert_overlap_is_a_common_path(texts, paths):
    """The paths have to include a common one for each two patterns that have any."""
    found = {Pattern.parse(text): matched(text, paths) for text in texts}
    verdicts = {(one, other): bool(found[one] & found[other]) for one, other in product(found, repeat=2)}
    assert [(one.text, other.text) for (one, other), real in verdicts.items() if one.overlaps(other) != real] == []
    assert set(verdicts.values()) == {True, False}
    exact = [Pattern.exactly(path) for path in paths]
    for pattern, its_paths in found.items():
        assert {path.text for path in exact if pattern.overlaps(path)} == its_paths, pattern.text


def test_names_overlap_if_and_only_if_a_name_matches_both():
    texts = [text for text in words("ab*", 5) if text != "**" and len(text.replace("*", "")) <= 3]
    assert_overlap_is_a_common_path(texts, words("ab", 6))


@pytest.mark.parametrize("seed", range(3))
def test_patterns_overlap_if_and_only_if_a_path_matches_both(seed):
    chance = random.Random(seed)
    drawn = (chance.choices(("a", "b", "*", "**"), (3, 3, 1, 3), k=chance.randint(1, 5)) for _ in range(200))
    texts = ["/".join(names) + chance.choice(("", "", "/")) for names in drawn if len(names) - names.count("**") <= 3]
    assert_overlap_is_a_common_path(texts, list(map("/".join, words("ab", 6))))


def test_stars_in_names_and_between_them_work_together():
    chance = random.Random(0)
    texts = ["/".join(chance.choices(("a", "ab", "a*", "*b", "b*", "**"), k=chance.randint(1, 2))) for _ in range(60)]
    paths = ["/".join(names) for depth in (1, 2, 3) for names in product(words("ab", 2), repeat=depth)]
    assert_overlap_is_a_common_path([*texts, *(f"{text}/" for text in texts)], paths)


def test_a_star_in_a_real_name_is_no_wildcard():
    assert not Pattern.parse("a.py").overlaps(Pattern.exactly("*.py"))


def test_both_spellings_of_an_accent_are_one_name():
    assert Pattern.parse("cafe\u0301/").overlaps(Pattern.exactly("caf\u00e9/menu"))


@pytest.mark.parametrize("text", ["", "/a", "a//b", "../a", "a/.", "a\x1b", "\udcff", "a" * 1001, "a/" * 33, "a*" * 11])
def test_a_pattern_that_is_not_plain_or_is_too_large_is_refused(text):
    with pytest.raises(Malformed):
        Pattern.parse(text)


@pytest.mark.parametrize(
    ("pattern", "path"),
    [
        ("*a" * 9 + "*b", "a" * 255),
        ("**/a/" * 4 + "**/b", "a/" * 500 + "a"),
        ("**/" + "a/" * 30 + "b/", "a/" * 60 + "a"),
    ],
    ids=["stars", "double stars", "a long run"],
)
def test_a_claim_of_patterns_that_would_make_a_regex_backtrack_is_quick(pattern, path):
    held, wanted, start = Pattern.parse(pattern), Pattern.exactly(path), time.process_time()
    assert not any(held.overlaps(wanted) for _ in range(limits.CLAIM_PATTERNS))
    assert time.process_time() - start < 1
