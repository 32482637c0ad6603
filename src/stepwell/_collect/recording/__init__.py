"""The wrappers that `record` returns: for one env, a batch of envs, and agents that act together or in turns."""
