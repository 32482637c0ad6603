"""The folder that the doctor puts on a job's PYTHONPATH. It needs nothing but the standard library."""
