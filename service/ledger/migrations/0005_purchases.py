"""The migration that adds the records of purchases, slots, registrations and restores."""

import time

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    """Create the new tables, and record the accounts' slots as given in order."""
    op.add_column("accounts", sa.Column("other_slots", sa.Text, nullable=False, server_default=""))
    op.add_column("accounts", sa.Column("key_changed_at", sa.Float))
    op.create_table(
        "slot_grants",
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("slot", sa.Integer, nullable=False, index=True),
        sa.Column("account", sa.Text, nullable=False),
        sa.Column("given_at", sa.Float),
        sa.Column("drawn_below", sa.Integer),
    )
    op.create_table(
        "purchases",
        sa.Column("slot", sa.Integer, sa.ForeignKey("accounts.slot"), primary_key=True),
        sa.Column("day", sa.Text, primary_key=True),
        sa.Column("model", sa.Text, primary_key=True),
        sa.Column("registration", sa.Text, primary_key=True),
        sa.Column("images", sa.BigInteger, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "registrations",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("slots", sa.Integer, nullable=False),
        sa.Column("served_at", sa.Float, nullable=False),
    )
    op.create_table(
        "restores",
        sa.Column("backed_up_at", sa.Float, nullable=False),
        sa.Column("restored_at", sa.Float, nullable=False),
    )
    op.create_table(
        "write_check",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("filler", sa.LargeBinary, nullable=False),
    )
    op.execute("INSERT INTO slot_grants (slot, account) SELECT slot, name FROM accounts ORDER BY 1")
    # Whatever these accounts were served under most likely has 1,000 slots, the default then.
    unknown = sa.text("INSERT INTO registrations SELECT '', 1000, :now FROM accounts LIMIT 1")
    op.execute(unknown.bindparams(now=time.time()))
