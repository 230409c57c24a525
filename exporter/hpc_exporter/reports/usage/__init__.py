"""The figures of the `usage` command, and their forms: a table, CSV, JSON and a page."""
