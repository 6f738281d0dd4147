"""The restores from a backup, and when each party's key was issued."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    """Create the table `restores`, and add a key's time of issue, in seconds since 1970."""
    op.create_table(
        "restores",
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("body", sa.Text, nullable=False),
    )
    op.add_column(
        "parties", sa.Column("key_issued_at", sa.Double, nullable=False, server_default="0")
    )
