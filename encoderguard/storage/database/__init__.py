"""SQLite and PostgreSQL databases whose layout is versioned by Alembic."""
