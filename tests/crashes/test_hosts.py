"""A cluster filesystem whose locks, and perhaps caches, are local to each host. Every host is a child process."""

import contextlib
import errno
import io
import json
import multiprocessing
import os
import signal
import time
import types

import pytest
from crashes import payloads, processes, shim
from crashes.payloads import STREAM
from support.contents import files_of

import stepwell
from stepwell._cli.info import info
from stepwell._engine import hosts
from stepwell._os import mounts
from stepwell._os import processes as kernel

pytestmark = pytest.mark.apart
CACHES = pytest.mark.parametrize("own_cache", [False, True], ids=["coherent", "own caches"])


class Host:
    """Has a `Job` run in a process of its own. `host.add(5)` gives what that returned, or its error."""

    def __init__(self, number, path, own_cache):
        self._pipe, theirs = multiprocessing.Pipe()
        self.pid = processes.fork(self._serve, theirs, number, path, own_cache)
        theirs.close()

    def __getattr__(self, name):
        return lambda *arguments: self._pipe.send((name, arguments)) or self._pipe.recv()

    def stop(self):
        os.kill(self.pid, signal.SIGSTOP)
        os.waitpid(self.pid, os.WUNTRACED)

    def kill(self):
        os.kill(self.pid, signal.SIGKILL)
        processes.wait(self.pid)

    @staticmethod
    def _serve(pipe, number, path, own_cache):
        shim.set_host(number, own_cache)
        kernel.boot, mounts.filesystem = lambda: f"host {number}", lambda path: "beegfs"
        hosts.LEASE_SECONDS, hosts.QUIET_SECONDS = 0.05, 0.3
        job = Job(path, number)
        while True:
            name, arguments = pipe.recv()
            try:
                pipe.send(getattr(job, name)(*arguments))
            except stepwell.StepwellError as error:
                pipe.send(error)


class Job:
    def __init__(self, path, number):
        self._path, self._tag = path, number * STREAM

    def open(self, readonly=False):
        self._store = stepwell.open(self._path, ram="16MB", readonly=readonly)
        self._table = self._store.table("vectors", capacity=5000, alpha=1)

    def add(self, count):
        """Returns their tags."""
        tags = range(self._tag, self._tag + count)
        self._table.extend(payloads.steps("vectors", tags))
        self._tag += count
        return list(tags)

    def flush(self):
        self._store.flush()

    def close(self):
        self._store.close()

    def read(self):
        """Returns the tags of all steps."""
        payloads.verify("vectors", self._table.sample(64))
        payloads.verify("vectors", batch := self._table.get(self._table.ids))
        assert not self._store.check()
        return batch["tag"].tolist()

    def info(self):
        with contextlib.redirect_stdout(io.StringIO()) as output:
            info(self._path, as_json=True)
        return json.loads(output.getvalue())["steps"]

    def wait_for_heartbeats(self):
        """From now on this host's waits last until the other has given a sign of life, however busy the machine."""

        def sleep(seconds):
            before = files_of(self._path)
            while files_of(self._path) == before:
                time.sleep(seconds)

        hosts.time = types.SimpleNamespace(sleep=sleep, monotonic=time.monotonic, time=time.time)


def assert_busy(error, words):
    assert isinstance(error, OSError) and error.errno == errno.EBUSY and words in str(error), error


def start_writer(path, own_cache):
    """It has flushed some steps, and added some more."""
    host = Host(1, path, own_cache)
    assert host.open() is None
    flushed = host.add(1000)
    assert host.flush() is None
    return host, flushed, host.add(50)


def read_on_a_new_host(path, own_cache):
    host = Host(9, path, own_cache)
    assert host.open() is None
    return host.read()


@CACHES
def test_a_reader_on_a_login_node_changes_nothing(path, own_cache):
    (writer, flushed, later), login = start_writer(path, own_cache), Host(2, path, own_cache)
    writer.stop()
    before = files_of(path)
    assert login.info() >= 1000 and login.open(True) is None
    assert login.read()[:1000] == flushed and login.close() is None
    assert files_of(path) == before
    os.kill(writer.pid, signal.SIGCONT)
    later += writer.add(3000)
    assert writer.close() is None
    assert read_on_a_new_host(path, own_cache) == flushed + later


@CACHES
def test_a_reader_whom_the_writer_overtakes_is_never_told_of_damage(path, own_cache):
    (writer, *_), login = start_writer(path, own_cache), Host(2, path, own_cache)
    assert login.open(True) is None
    for _ in range(12):
        writer.add(2000)
        writer.flush()
        if not isinstance(outcome := login.read(), list):
            assert_busy(outcome, "is being written on another host")


@CACHES
def test_a_second_writer_is_refused_while_the_first_runs(path, own_cache):
    first, flushed, later = start_writer(path, own_cache)
    second, login = Host(2, path, own_cache), Host(3, path, own_cache)
    second.wait_for_heartbeats()
    for _ in range(2):
        assert_busy(second.open(), "is open on another host")
        assert login.info() >= 1000
        later += first.add(500)
    assert first.close() is None and second.open() is None
    assert second.read() == flushed + later


@CACHES
@pytest.mark.parametrize("call", ["add", "flush", "close"])
def test_a_writer_that_slept_through_a_takeover_is_stopped_before_it_writes(path, own_cache, call):
    (first, flushed, later), second = start_writer(path, own_cache), Host(2, path, own_cache)
    first.stop()
    assert second.open() is None
    new = second.add(700)
    assert second.flush() is None
    os.kill(first.pid, signal.SIGCONT)
    assert_busy(getattr(first, call)(*[400] * (call == "add")), "has been opened for writing on another host")
    first.close()
    new += second.add(10)
    assert second.close() is None
    assert read_on_a_new_host(path, own_cache) == flushed + later + new


@CACHES
def test_a_killed_job_resumes_on_one_node_after_another(path, own_cache):
    host, tags, later = start_writer(path, own_cache)
    for number in (2, 3, 1):
        host.kill()
        host, tags = Host(number, path, own_cache), tags + later
        assert host.open() is None and host.read() == tags
        later = host.add(20)
