"""Starts, watches and restarts a job."""
