"""The migration that adds monthly quotas, the log of changes, and alerts."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    """Create the new columns and tables, and date each account by its first slot."""
    op.add_column("accounts", sa.Column("monthly", sa.BigInteger))
    op.add_column("accounts", sa.Column("opened_at", sa.Float))
    op.execute(
        "UPDATE accounts SET opened_at = "
        "(SELECT given_at FROM slot_grants WHERE slot = accounts.slot ORDER BY number LIMIT 1)"
    )
    op.add_column("reservations", sa.Column("month", sa.Text))
    op.create_index("purchases_by_day", "purchases", ["day", "model", "images"])
    op.create_table(
        "changes",
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("time", sa.Float, nullable=False),
        sa.Column("actor", sa.Text, nullable=False),
        sa.Column("account", sa.Text, nullable=False, index=True),
        sa.Column("action", sa.Text, nullable=False),
        sa.Column("details", sa.Text, nullable=False),
    )
    op.create_table(
        "alerts",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("time", sa.Float, nullable=False, index=True),
        sa.Column("account", sa.Text, nullable=False, index=True),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("evidence", sa.Text, nullable=False),
        sa.Column("figures", sa.Text, nullable=False),
        sa.Column("closed_at", sa.Float, index=True),
        sa.Column("closed_by", sa.Text),
        sa.Column("delivered_at", sa.Float),
    )
