"""Children to kill, and the machines that they pretend to run on."""

import os
import signal
import sys
import traceback

from stepwell import _system

# The ways in which bytes reach the data file: `ram`, and the filesystem's type.
PATHS = {"mapped": ("64MB", "ext4"), "pread": ("6MB", "ext4"), "unreserved": ("64MB", "zfs")}


def use_path(name):
    """Returns the `ram` for it."""
    ram, filesystem = PATHS[name]
    _system.filesystem = lambda path: filesystem
    return ram


def reboot():
    """From now on this process and its children seem to run on another kernel."""
    boot = os.urandom(8).hex()
    _system.boot = lambda: boot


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


def report(title, counts):
    """`make stress` shows these lines, and docs/crashes.md quotes them."""
    print(f"\n{title}: {', '.join(f'{count:,} {name}' for name, count in sorted(counts.items()))}", flush=True)
