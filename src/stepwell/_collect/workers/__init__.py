"""Envs in worker processes. `Fleet` is the way in; it knows no vector env API.

fleet                  the calls, and their order
supervisor, restarts   failures and `worker_ram`
pool, worker, launch   the trainer's side of the processes
keeper, serving        the other side
block, channel         shared memory, and messages
infos, pickling        what crosses by value
"""
