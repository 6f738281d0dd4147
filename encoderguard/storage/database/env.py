"""Alembic runs this file to migrate. `opening.py` hands it the connection."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], render_as_batch=True)
context.run_migrations()
