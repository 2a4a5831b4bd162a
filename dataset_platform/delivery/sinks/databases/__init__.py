"""Writing to PostgreSQL, MySQL and SQLite."""
