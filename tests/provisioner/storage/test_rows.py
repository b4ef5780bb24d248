"""The typed rows say the same as the tables."""

from typing import Literal, get_args, get_origin, get_type_hints

import pytest
from sqlalchemy import select

from agentwatch.provisioner.storage import rows, tables
from agentwatch.provisioner.storage.prepared import Prepared

TABLES = {
    rows.AgentRow: tables.agents,
    rows.AlertHookRow: tables.alert_hooks,
    rows.AuditRow: tables.audit,
    rows.BoxRow: tables.boxes,
    rows.ChannelRow: tables.channels,
    rows.JobRow: tables.jobs,
    rows.ClientRow: tables.clients,
    rows.DoorbellRow: tables.doorbells,
    rows.FollowUpRow: tables.follow_ups,
    rows.MachineRow: tables.machines,
    rows.MailRow: tables.assistant_mail,
    rows.RateRow: tables.rates,
    rows.TrafficRow: tables.traffic,
    rows.RingRow: tables.rings,
    rows.SettingRow: tables.settings,
    rows.ShareRow: tables.shares,
    rows.SideRow: tables.sides,
    rows.SignInRow: tables.sign_ins,
    rows.TeamRow: tables.teams,
    rows.TeamTokenRow: tables.team_tokens,
    rows.TokenRow: tables.passes,
    rows.TraceEventRow: tables.trace_events,
    rows.UnreadRow: tables.unread,
}


def type_and_nullability(hint):
    is_nullable = type(None) in get_args(hint)
    hint = get_args(hint)[0] if is_nullable else hint
    return str if get_origin(hint) is Literal else hint, is_nullable


@pytest.mark.parametrize("name", [name for name in vars(rows) if name.endswith("Row")])
def test_a_row_type_has_the_columns_of_its_table(name):
    row_type = getattr(rows, name)
    columns = [column for column in TABLES[row_type].c if column is not tables.assistant_mail.c.item]
    fields = [(field, *type_and_nullability(hint)) for field, hint in get_type_hints(row_type).items()]
    assert fields == [(column.name, column.type.python_type, column.nullable) for column in columns]


def test_a_prepared_query_refuses_a_row_type_with_other_columns():
    with pytest.raises(TypeError, match="ShareRow"):
        Prepared(select(tables.rates), rows.ShareRow)
