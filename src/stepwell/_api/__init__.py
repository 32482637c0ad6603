"""The public objects. They check their arguments, and leave the work to the handles of `_tables`."""
