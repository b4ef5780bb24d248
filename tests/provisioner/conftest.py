from contextlib import closing

import pytest

from agentwatch.provisioner.storage import tables
from agentwatch.provisioner.storage.opening import open_database
from tests.support.crews import Crew


@pytest.fixture(params=["sqlite", "postgres"])
def postgres(request):
    """Every test here that has a provisioner runs on both databases."""
    return request.getfixturevalue("cluster") if request.param == "postgres" else None


@pytest.fixture
def database(tmp_path, postgres):
    with closing(open_database(postgres.new_database() if postgres else f"sqlite:///{tmp_path / 'db'}")) as database:
        yield database


@pytest.fixture
def crew(provisioner, alpha):
    """The team crew, which alpha owns."""
    return Crew(provisioner, alpha)


@pytest.fixture
def multiply(provisioner):
    """`multiply(member, count)` copies a real member's rows under other names, since so many joins would take long."""

    def copy_rows(member, count):
        numbers = f"WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {count})"
        name = f"'{member.name[:-4]}u' || substr(CAST(1000 + i AS TEXT), 2)"  # No fingerprint has a u.
        for table in (tables.machines, tables.members, tables.agents, tables.unread):
            key = "name" if table is tables.machines else "machine"
            columns = [column.name for column in table.columns]
            values = ", ".join(name if column == key else column for column in columns)
            copies = f"{numbers} SELECT {values} FROM {table}, n WHERE {key} = ?"
            provisioner.query(f"INSERT INTO {table} ({', '.join(columns)}) {copies}", member.name)

    return copy_rows
