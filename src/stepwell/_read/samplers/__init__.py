"""Samplers choose ids, and say how likely each was. They read no field."""
