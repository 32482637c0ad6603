"""Watching a job's process tree, diagnosing what grows in it, and the guard."""
