"""The wrappers that `record` returns: for one env, a vector env, and many agents."""
