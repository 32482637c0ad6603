"""Draws ids, and turns them into batches, for tables and mixtures alike."""
