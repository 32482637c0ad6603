"""A trainer that reports its processes, and then steps until something ends it."""

import json
import os
import signal
import sys
import time
from functools import partial

import psutil
from collect.envs import Parenting, play

import stepwell

if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)
    context, how = json.loads(sys.argv[1])
    envs = stepwell.VectorEnv([partial(Parenting, how=how, at=1), Parenting], workers=2, context=context)
    envs.reset()
    family = [child.pid for child in psutil.Process().children(recursive=True)]
    if not (forked := os.fork()):
        # Like a data loader's worker, it has inherited the trainer's descriptors and outlives it.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        time.sleep(600)
    envs.step_async([0, 0])
    print(json.dumps({"family": family, "forked": forked}), flush=True)
    envs.step_wait()
    if sys.argv[2:] != ["return"]:
        for _ in play(envs, 10**9):
            pass
