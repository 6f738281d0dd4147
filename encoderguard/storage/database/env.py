"""The script that Alembic runs to migrate. `connections.py` hands it the connection."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], render_as_batch=True)
context.run_migrations()
