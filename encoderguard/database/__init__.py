"""SQLite databases whose layout is versioned by Alembic."""
