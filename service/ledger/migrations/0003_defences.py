"""The migration that adds exemptions, coverage, and the secret that keys the noise."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    """Add the accounts' exemption and coverage, and create the tables of coverage and secrets."""
    op.add_column("accounts", sa.Column("exempt", sa.Boolean, nullable=False, server_default="0"))
    op.add_column("accounts", sa.Column("coverage", sa.Float))
    op.create_table(
        "coverage",
        sa.Column("slot", sa.Integer, sa.ForeignKey("accounts.slot"), primary_key=True),
        sa.Column("grid", sa.Text, primary_key=True),
        sa.Column("buckets", sa.LargeBinary, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "secrets",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("value", sa.Text, nullable=False),
    )
