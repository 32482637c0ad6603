"""Jobs that die, most of them of unmodified libraries."""

import contextlib
import itertools
import mmap
import multiprocessing
import os
import resource
import signal
import sys
import time
import types
from pathlib import Path

from pacing import MB, main, rounds

KEPT = []


def limit(kind, soft):
    resource.setrlimit(kind, (soft, soft))


def cpprb_buffers():
    from cpprb import ReplayBuffer

    limit(resource.RLIMIT_NOFILE, 1024)
    fields = {name: {} for name in ("obs", "act", "rew", "next_obs", "done")}
    buffers = []
    for index in range(1_000):
        buffers.append(ReplayBuffer(100, fields, mmap_prefix=f"buffer_{index}"))  # cpprb_buffers


def tensors_in_info():
    import gymnasium
    import torch

    class Reporting(gymnasium.Wrapper):
        agent = types.SimpleNamespace(values=[])

        def step(self, action):
            *outcome, _ = self.env.step(action)
            self.agent.values.append(torch.zeros(2))
            return *outcome, {"agent": self.agent}

    limit(resource.RLIMIT_NOFILE, 256)
    envs = gymnasium.vector.AsyncVectorEnv([lambda: Reporting(gymnasium.make("CartPole-v1"))] * 4, context="fork")
    envs.reset(seed=0)
    infos = []
    for _ in range(5_000):
        infos.append(envs.step(envs.action_space.sample())[-1])  # tensors_in_info


def serve(pipe, fate):
    Path("worker.pid").write_text(str(os.getpid()))
    KEPT.append(b"x" * (60 * MB))
    time.sleep(3)
    if fate == "descriptors":
        limit(resource.RLIMIT_NOFILE, 64)
        while True:
            KEPT.append(os.pipe())  # worker_out_of_descriptors
    os.kill(os.getpid(), signal.SIGKILL)


def lose_worker(fate):
    ours, theirs = multiprocessing.Pipe()
    worker = multiprocessing.get_context("fork").Process(target=serve, args=(theirs, fate))
    worker.start()
    theirs.close()
    for _ in rounds():
        ours.send("step")


def killed_worker():
    lose_worker("killed")


def worker_out_of_descriptors():
    lose_worker("descriptors")


def die_while_probed(number):
    """Asks its own probe a question, and runs out of descriptors just as that loads its modules."""
    question = Path(os.environ["STEPWELL_DOCTOR"], f"{os.getpid()}.ask")
    question.with_suffix(".draft").write_text("trim")
    question.with_suffix(".draft").replace(question)
    while question.exists():
        time.sleep(0.0005)
    time.sleep(number / 3_000)
    limit(resource.RLIMIT_NOFILE, 64 + number % 2)
    while True:
        os.pipe()


def workers_being_probed():
    for first in range(4):
        fork = multiprocessing.get_context("fork")
        workers = [fork.Process(target=die_while_probed, args=(number,)) for number in range(first, 32, 4)]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()


def truncated_file():
    with open("data.bin", "w+b") as file:
        file.truncate(MB)
        pages = mmap.mmap(file.fileno(), 0)
        file.truncate(0)
    pages[5000] = 1


def full_shm():
    with open("/dev/shm/observations", "w+b") as file:
        file.truncate(64 * MB)
        pages = mmap.mmap(file.fileno(), 0)
    for at in range(0, len(pages), 4096):
        pages[at] = 1


def hoard():
    Path("hoarder.pid").write_text(str(os.getpid()))
    for _ in rounds():
        KEPT.append(b"x" * (MB // 2))  # out_of_memory


def out_of_memory():
    """Plays the kernel: when told to, it counts a kill in the made-up cgroup, and kills the innocent driver."""
    hoarder = multiprocessing.get_context("fork").Process(target=hoard)
    hoarder.start()
    hoarder.join()
    Path(sys.argv[2]).write_text("oom_kill 1\n")
    os.kill(os.getpid(), signal.SIGKILL)


def slowly_of_descriptors():
    limit(resource.RLIMIT_NOFILE, 500)
    for _ in rounds():
        KEPT.append(open(os.devnull))  # noqa: SIM115


def slowly_of_memory():
    pages = int(Path("/proc/self/statm").read_text().split()[0])
    limit(resource.RLIMIT_AS, pages * resource.getpagesize() + 1_000 * MB)
    for _ in rounds():
        KEPT.append(b"x" * (2 * MB))


def stuck_at_its_descriptors():
    limit(resource.RLIMIT_NOFILE, 200)
    for _ in itertools.islice(rounds(), 800):
        with contextlib.suppress(OSError):
            KEPT.append(open(os.devnull))  # stuck_at_its_descriptors  # noqa: SIM115


def stuck_at_its_memory():
    pages = int(Path("/proc/self/statm").read_text().split()[5])
    limit(resource.RLIMIT_DATA, pages * resource.getpagesize() + 500 * MB)
    for _ in itertools.islice(rounds(), 800):
        with contextlib.suppress(MemoryError):
            KEPT.append(b"x" * (2 * MB))  # stuck_at_its_memory


def of_a_bug():
    raise KeyError("an ordinary bug")


if __name__ == "__main__":
    main(globals())
