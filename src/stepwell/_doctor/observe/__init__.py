"""What can be seen of a job: its processes, their limits and files, and what the probes say."""
