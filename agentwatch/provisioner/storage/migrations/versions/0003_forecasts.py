"""What a tunnel machine says will bring each of its sessions to new mail."""

from alembic import op
from sqlalchemy import Column, Text

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("agents", Column("forecast", Text))
