"""A writer for each format that a table can be exported to."""
