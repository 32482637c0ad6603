"""Keeps Ray on this machine.

Left alone, Ray binds the outward address and asks cloud metadata addresses which cloud it is on, even with usage
reports off. Every test that starts Ray does so in a process of its own, through `local_ray`, and passes
`include_dashboard=False`.
"""

import contextlib
import functools
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import pytest

# SIOCSIFFLAGS, with IFF_UP and IFF_LOOPBACK: a new namespace's loopback is down.
_LOOPBACK_UP = (
    "import fcntl, os, socket, struct, sys; "
    "fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sH22x', b'lo', 9)); "
    "os.execvp(sys.argv[1], sys.argv[1:])"
)


class LocalRay(NamedTuple):
    """Start a command as `subprocess.run([*prefix, ...], env=env)`."""

    prefix: list
    env: dict


@functools.cache
def _only_loopback():
    """A network namespace with nothing else in it, where the kernel allows one."""
    prefix = ["unshare", "--map-root-user", "--net", sys.executable, "-S", "-c", _LOOPBACK_UP]
    works = shutil.which("unshare") and subprocess.run([*prefix, "true"], capture_output=True).returncode == 0
    return prefix if works else []


def confine(home):
    # With this file Ray takes the cloud to be known, and looks nothing up.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    env = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    env |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    # Ray's workers would otherwise give way to every other test.
    env["RAY_worker_niceness"] = "0"
    return LocalRay(_only_loopback(), env | {"HOME": str(home), "RAY_TMPDIR": str(home)})


@contextlib.contextmanager
def confined():
    # Not under pytest's folder: the paths of Ray's sockets must be short.
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp", ignore_cleanup_errors=True) as home:
        yield confine(Path(home))


@pytest.fixture(scope="session")
def local_ray():
    with confined() as local:
        yield local


def start_cluster(nodes, store_bytes=150 << 20):
    """In a confined process: a head without CPUs, which this process joins, and a node for each dict of options."""
    assert os.environ.get("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER") == "0", "start this process through `confined`"
    import ray
    from ray.cluster_utils import Cluster

    head = {"num_cpus": 0, "include_dashboard": False, "object_store_memory": store_bytes}
    # A dead node refuses its checks at once, and a busy one still has 10 s for each.
    cluster = Cluster(True, head_node_args=head | {"_system_config": {"health_check_period_ms": 500}})
    nodes = [cluster.add_node(**options, object_store_memory=store_bytes) for options in nodes]
    ray.init(cluster.address, log_to_driver=False, include_dashboard=False)
    return cluster, nodes
