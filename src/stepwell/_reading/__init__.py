"""Turns drawn or given ids into batches, for tables and mixtures alike."""
