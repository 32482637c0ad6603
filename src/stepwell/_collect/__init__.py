"""Gets experience from envs into tables."""
