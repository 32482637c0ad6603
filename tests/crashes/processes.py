"""Children to kill, and the machines that they pretend to run on."""

import os
import signal
import sys
import traceback

from crashes import shim

from stepwell._engine import hosts
from stepwell._os import mounts, processes

# The ways in which bytes reach the data file: `ram`, and the filesystem's type.
PATHS = {"mapped": ("64MB", "ext4"), "pread": ("6MB", "ext4"), "unreserved": ("64MB", "zfs")}


def use_path(name):
    """Returns the `ram` for it."""
    ram, filesystem = PATHS[name]
    mounts.filesystem = lambda path: filesystem
    return ram


def reboot():
    """From now on this process and its children seem to run on another kernel."""
    boot = os.urandom(8).hex()
    processes.boot = lambda: boot
    # The old kernel is gone, so there is no writer to watch for.
    hosts.QUIET_SECONDS = 0.0


def fork(job, *arguments):
    sys.stdout.flush()
    if pid := os.fork():
        return pid
    try:
        job(*arguments)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def wait(pid):
    """The exit code, or minus the signal."""
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def run_until_killed(job, *arguments):
    assert (code := wait(fork(job, *arguments))) == -signal.SIGKILL, f"the child ended with {code}"


class _Killer:
    """A hook that kills at the n-th call, after half of it if that is a long write."""

    def __init__(self, n):
        self._left = n

    def __call__(self, call, fd, offset, size):
        self._left -= 1
        if self._left == -1 and call == "write" and size > 64:
            return -(size // 2)
        return die() if self._left < 0 else None


def kill_at_call(job, n):
    """Runs `job` in a child. Returns whether it got as far as its n-th call, and was killed there."""

    def child():
        with shim.hooked(_Killer(n)):
            job()

    code = wait(fork(child))
    assert code in (0, -signal.SIGKILL)
    return bool(code)


def kill_at_each_call(job, stride=1):
    """Runs `job` in a child for each n, and yields after each death, until one gets through."""
    n = 0
    while kill_at_call(job, n):
        yield n
        n += stride
    assert n >= 5


def report(title, counts):
    """`make stress` shows these lines, and docs/verification.md quotes them."""
    print(f"\n{title}: {', '.join(f'{count:,} {name}' for name, count in sorted(counts.items()))}", flush=True)
