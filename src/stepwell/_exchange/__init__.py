"""Moves tables to and from other formats, a piece at a time."""
