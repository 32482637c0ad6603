"""The public objects: stores, tables and episodes."""
