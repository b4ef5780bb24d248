"""Only `machine/store/` speaks SQL to a machine's store, so a change of the schema touches one folder."""

import ast
import re
from pathlib import Path

import pytest

import agentwatch

PACKAGE = Path(agentwatch.__file__).parent
EXEMPT = ("machine/store/", "provisioner/", "connector/")  # The last two use the provisioner's database.

_SQL = re.compile(r"\b(SELECT|INSERT|REPLACE INTO|UPDATE \w+ SET|DELETE FROM|PRAGMA|VACUUM|WHERE|ORDER BY)\b|\w = \?")
_RAW_CALL = re.compile(
    r"(\.(rows|value|change|sql)|store\.(insert|define)|\bmessages\.(select|page)|\bsqlite3\.connect)$"
)


def sql_in(source):
    """The numbers of the lines that have SQL, or call something that takes it."""
    return sorted(
        {
            node.lineno
            for node in ast.walk(ast.parse(source))
            if (isinstance(node, ast.Constant) and isinstance(node.value, str) and _SQL.search(node.value))
            or (isinstance(node, ast.Call) and _RAW_CALL.search(ast.unparse(node.func)))
        }
    )


def test_no_module_outside_the_store_has_sql():
    modules = {path.relative_to(PACKAGE).as_posix(): path for path in PACKAGE.rglob("*.py")}
    outside = {name: path.read_text("utf-8") for name, path in modules.items() if not name.startswith(EXEMPT)}
    found = [f"{name}:{line}" for name, source in sorted(outside.items()) for line in sql_in(source)]
    assert not found, f"Move these queries into machine/store/: {', '.join(found)}"


@pytest.mark.parametrize(
    "line",
    [
        'query = f"SELECT {column} FROM messages"',
        'where = "agent = ?"',
        "machine.store.value(query)",
        "messages.page(store, where, limit=1)",
        'store.insert("rings", at=now)',
    ],
)
def test_each_form_of_sql_is_noticed(line):
    assert sql_in(line) == [1]
