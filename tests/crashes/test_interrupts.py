"""Ctrl-C, or a garbage collection, at the n-th line of each call: no lock stays held, and the store stays whole."""

import collections
import contextlib
import faulthandler
import gc
import itertools
import os
import pickle
import random
import shutil
import sys
import threading
import time

import pytest
from crashes import calls, curation, processes
from crashes.ledger import Ledger
from crashes.workload import ADDS, Planner, Writer, fill
from support import STRESS

import stepwell
from stepwell import _native
from stepwell._engine import open_table
from stepwell._read import reader
from stepwell.integrations import cpprb

pytestmark = pytest.mark.apart
SOURCE = os.path.dirname(stepwell.__file__)
RAM, DISK = "16MB", 600_000
HANG_SECONDS = 300
WRITES = {
    "add": ("add", "text"),
    "add_batch": ("add_batch", "state"),
    "extend and evict": ("extend", "text", 110),
    "extend past capacity": ("extend", "frames", 110),
    "end_episode": ("end_episode", "state"),
    "update": ("update", "state", 5),
    "set_priorities": ("set_priorities", "vectors", 5),
    "discard": ("discard", "frames"),
    "flush": ("flush",),
    "create": ("create",),
    "drop": ("drop",),
}
SUBJECTS = [*WRITES, *calls.CALLS, *curation.CALLS, "close", "open", "recover", "read only"]
# The short form tries about this many places in each call.
PLACES = 6


class AtLine:
    """Within the block, does `action` at the n-th line that Stepwell runs; or with `opcodes`, the n-th bytecode.

    A line counts the first two times that the same chain of calls reaches it, so a loop's later rounds don't.
    It must be in a file whose path begins with `files`, or with one of them.
    """

    def __init__(self, n, action, opcodes=False, files=SOURCE):
        self._files = files
        self._n, self._action, self._event = n, action, "opcode" if opcodes else "line"
        self._visits = collections.Counter()
        self.seen = 0

    def __enter__(self):
        sys.settrace(self._enter_frame)

    def __exit__(self, *exception):
        sys.settrace(None)

    def _enter_frame(self, frame, event, argument):
        if not frame.f_code.co_filename.startswith(self._files):
            return None
        frame.f_trace_opcodes = self._event == "opcode"
        caller = frame.f_back
        chain = hash((getattr(caller.f_trace, "chain", 0), id(caller.f_code), caller.f_lasti, id(frame.f_code)))

        def step(frame, event, argument):
            if event == self._event:
                self._visit((chain, frame.f_lasti))
            return step

        step.chain = chain
        return step

    def _visit(self, place):
        self._visits[place] += 1
        if self._visits[place] <= 2:
            self.seen += 1
            if self.seen == self._n:
                sys.settrace(None)
                self._action()


class Scene:
    """A store with unflushed steps and running episodes, and one call that is about to be made."""

    def __init__(self, start, ledger, subject):
        self.path = shutil.copytree(start, start.with_name("store"))
        self.ledger, self.subject = ledger.copy(), subject
        self.planner, self.writer = Planner(random.Random(1), self.ledger), Writer(self.path, RAM, DISK)
        lines = [("add_batch", "state"), ("add_batch", "frames"), ("add", "text"), ("update", "state", 3)]
        planned = [self.planner.plan(*line) for line in lines + [("create",)] * (subject == "drop")]
        self.rebooted = subject in ("recover", "read only")
        if self.rebooted:
            processes.run_until_killed(lambda: [self.writer.open(), *map(self.writer.make, planned), processes.die()])
            processes.reboot()
        else:
            self.writer.open()
            list(map(self.writer.make, planned))
        for call in planned:
            self.ledger.begin(call)
            self.ledger.acknowledge(call)
        self.ledger.secure()
        if subject == "open":
            self.writer.close()
        self.write = self.planner.plan(*WRITES[subject]) if subject in WRITES else None
        self.curation = curation.Curation(self.writer.store, subject) if subject in curation.CALLS else None

    def call(self):
        if self.write:
            self.ledger.begin(self.write)
            self.writer.make(self.write)
            self.ledger.acknowledge(self.write)
            self.ledger.secure()
        elif self.curation:
            self.curation.call()
        elif self.subject == "close":
            self.writer.store.close()
        elif self.subject in ("open", "recover"):
            self.writer.open()
        elif self.subject == "read only":
            with stepwell.open(self.path, ram=RAM, readonly=True) as store:
                calls.sample_by_priority(store)
        else:
            calls.CALLS[self.subject](self.writer.store)

    def assert_unlocked(self):
        def take_the_locks():
            with stepwell.open(self.path, ram=RAM) as store:
                done.append(store.tables["vectors"].set_priorities([], []))

        done = []
        (thread := threading.Thread(target=take_the_locks)).start()
        thread.join()
        assert done == [0]
        # Another process waits for this in order to open or close the store. A finalizer's thread may have it now.
        with open(self.path / "stepwell.catalog0", "r+b") as file:
            while not _native.try_gate(file.fileno(), True, b""):
                time.sleep(0.001)

    def assert_whole(self):
        writer, ledger = self.writer, self.ledger
        if self.curation:
            self.curation.assert_whole()
        if self.write and self.write.kind in ADDS:
            self.planner.rewind(self.write.table, stop := writer.tables[self.write.table].ids.stop)
            ledger.rewind(self.write.table, stop)
        if self.subject in ("close", "open", "recover", "read only"):
            writer.close()
            self.planner.plan("reopen")
            writer.open()
        for name in writer.tables:
            ledger.begin(call := self.planner.plan("add_batch", name))
            writer.make(call)
            ledger.acknowledge(call)
        ledger.secure()
        ledger.audit(writer.store, rebooted=self.rebooted)
        ids = {name: table.ids for name, table in writer.tables.items()}
        writer.close()
        with stepwell.open(self.path, ram=RAM) as store:
            assert {name: store.tables[name].ids for name in ids} == ids and not store.check()


def finish_finalizers():
    gc.collect()
    # They leave to other threads what they would have had to wait for.
    while len(sys._current_frames()) > 1:
        time.sleep(0.001)


def sweep(tmp_path, subject, attempt, opcodes=False):
    """`attempt(scene, at)` makes the scene's call inside `at(action)`. Returns the number of places that it tried."""
    fill(tmp_path / "start", RAM, random.Random(0), ledger := Ledger(), DISK)

    # Collections then pass over all that has been imported.
    gc.freeze()

    def run(n):
        faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
        scene, tracers = Scene(tmp_path / "start", ledger, subject), []
        try:
            attempt(scene, lambda action: tracers.append(AtLine(n, action, opcodes)) or tracers[0])
            finish_finalizers()
            scene.assert_whole()
        except BaseException as error:
            raise AssertionError(f"at place {n} of {subject!r}") from error
        shutil.rmtree(scene.path)
        return tracers[0].seen

    # The first run also fills caches.
    length = min(run(0), run(0))
    stride = 1 if STRESS and not opcodes else max(1, length // (PLACES * (30 if STRESS else 1)))
    places = itertools.chain([1], itertools.count(2 + random.Random(subject).randrange(stride), stride))
    tried = sum(1 for _ in itertools.takewhile(lambda n: run(n) >= n, places))
    assert tried
    return tried


def interrupt():
    raise KeyboardInterrupt


def call_interrupted(scene, at):
    kept = []
    try:
        with at(interrupt):
            scene.call()
    # `pickle` replaces any error that falls in its look-up of a name.
    except (KeyboardInterrupt, pickle.PicklingError) as error:
        # As a notebook does, which keeps the call's frames alive.
        kept.append(error)
    scene.assert_unlocked()


def call_beside_garbage(scene, at):
    store, may_draw = scene.writer.store, threading.Event()
    garbage = [stepwell.open(ram="6MB"), cpprb.ReplayBuffer(4, {"x": {}})]
    if store:
        table = store.tables["vectors"]
        garbage.append(cpprb.ReplayBuffer(4, {"x": {}}, store=store))
        # With a second handle, closing would only flush.
        garbage += [] if scene.subject == "close" else [stepwell.open(scene.path)]
        garbage.append(stepwell.Loader(lambda: may_draw.wait() and table.sample_sequences(1, 2, burn_in=1, pad=False)))
        # Making a buffer may have flushed.
        table.set_priorities(table.ids[-1:], table.priorities(table.ids[-1:]))
    garbage.append(garbage)
    del garbage

    def collect():
        # The loader's thread gets as far as the lock, if the call holds that.
        may_draw.set()
        time.sleep(0.001)
        gc.collect()

    with at(collect):
        scene.call()
    may_draw.set()
    scene.assert_unlocked()


@pytest.mark.parametrize("subject", SUBJECTS)
def test_ctrl_c_at_each_line(tmp_path, subject):
    # One that falls in a finalizer is only printed.
    sys.unraisablehook = lambda event: event.exc_type is KeyboardInterrupt or sys.__unraisablehook__(event)
    counts = {"lines": sweep(tmp_path / "lines", subject, call_interrupted)}
    if STRESS:
        counts["bytecodes"] = sweep(tmp_path / "bytecodes", subject, call_interrupted, opcodes=True)
    processes.report(f"interrupts, {subject}", counts)


def test_ctrl_c_in_a_first_deletion_leaves_no_sampler_that_draws_deleted_steps():
    files = (open_table.__file__, reader.__file__)
    with stepwell.open(ram=RAM) as store:
        for n in itertools.count(1):
            deletion, tracer = curation.Curation(store, "delete_episodes"), AtLine(n, interrupt, files=files)
            with contextlib.suppress(KeyboardInterrupt), tracer:
                deletion.call()
            deletion.assert_whole()
            store.drop("curated")
            if tracer.seen < n:
                break
    assert n > 50


def test_ctrl_c_stores_no_n_step_window_twice():
    options = {"Nstep": {"size": 3, "gamma": 1, "rew": "rew"}}
    for n in itertools.count(1):
        buffer, tracer = cpprb.ReplayBuffer(16, {"x": {}, "rew": {}, "done": {}}, **options), AtLine(n, interrupt)
        for x in range(8):
            with contextlib.suppress(KeyboardInterrupt), tracer if x == 4 else contextlib.nullcontext():
                buffer.add(x=x, rew=1, done=0)
        assert buffer.get_all_transitions()["x"].ravel().tolist() in ([0, 1, 2, 3, 4, 5], [0, 1, 2, 3, 5]), n
        if tracer.seen < n:
            break
    assert n > 50


@pytest.mark.parametrize("subject", SUBJECTS)
def test_a_collection_at_each_line(tmp_path, subject):
    sys.unraisablehook = (failures := []).append
    gc.disable()
    processes.report(f"collections, {subject}", {"lines": sweep(tmp_path, subject, call_beside_garbage)})
    assert not failures, failures[0].exc_value
