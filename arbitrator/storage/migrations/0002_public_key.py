"""The public key of the arbitrator whose records these are."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    """Create the table `arbitrator`, whose one row holds the public key's hash."""
    op.create_table(
        "arbitrator",
        sa.Column("only_row", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("public_key_sha256", sa.Text, nullable=False),
    )
