"""What a store may hold after a crash, given the calls that were begun, acknowledged and secured."""

import copy
import itertools
from dataclasses import dataclass, field

import numpy as np
from crashes import payloads
from crashes.payloads import TABLES
from crashes.workload import ADDS, TOP_PRIORITY


@dataclass
class Book:
    """One table. A *fact* is a step's version, priority or end; it has a tuple of values that it may have."""

    keeps: int  # eviction leaves at least this many steps, but for `may_go`
    tags: dict = field(default_factory=dict)
    facts: dict = field(default_factory=dict)
    next: int = 0  # no id from here on was ever added
    sure: int = 0  # the ids below this must have been added
    gone: int = 0  # the ids below this must be gone
    may_go: int = 0  # the ids below this may have been discarded


class Ledger:
    def __init__(self):
        self.books = {name: Book(40 if name == "text" else options["capacity"]) for name, options in TABLES.items()}
        self.spare = {False}  # whether the table that comes and goes may exist
        self._acknowledged = []

    def copy(self):
        twin = copy.copy(self)
        twin.books = {name: copy.copy(book) for name, book in self.books.items()}
        for book in twin.books.values():
            book.tags, book.facts = dict(book.tags), dict(book.facts)
        twin.spare, twin._acknowledged = set(self.spare), list(self._acknowledged)
        return twin

    def begin(self, call):
        """From now on, the call may have taken effect."""
        book = self.books.get(call.table)
        if call.kind in ADDS:
            book.next = call.ids[-1] + 1
            book.tags.update(zip(call.ids, call.tags, strict=True))
        elif call.kind == "discard":
            book.may_go = max(book.may_go, call.ids[0])
        elif call.kind in ("create", "drop"):
            self.spare.add(call.kind == "create")
        for fact, value in _facts(call):
            book.facts[fact] = (value,) if call.kind in ADDS else (*book.facts.get(fact, ()), value)

    def observe(self, table):
        """Allows exactly the evictions that the writer has seen."""
        book = self.books[table.name]
        book.keeps, book.may_go = table.capacity, max(book.may_go, table.ids.start)

    def acknowledge(self, call):
        self._acknowledged.append(call)

    def secure(self):
        """The acknowledged calls must now have taken effect: at once for a kill, after a flush for a power loss."""
        for call in self._acknowledged:
            book = self.books.get(call.table)
            if call.kind in ADDS:
                book.sure = call.ids[-1] + 1
            elif call.kind == "discard":
                book.gone = max(book.gone, call.ids[0])
            elif call.kind in ("create", "drop"):
                self.spare = {call.kind == "create"}
            for fact, value in _facts(call):
                book.facts[fact] = (value,)
        self._acknowledged = []

    def rewind(self, name, stop):
        """A failed call has added only the ids below `stop`, and the rest must never turn up."""
        book = self.books[name]
        assert book.sure <= stop <= book.next
        book.next = stop

    def audit(self, store, rebooted=False, power_lost=False, damaged=False):
        """Asserts that the store is in an allowed state, which from then on is the only one."""
        # A killed update takes effect when the lock is next taken, as `check` does. Reads before that are whole too.
        if state := store.tables["state"]:
            payloads.verify("state", state.get(state.ids))
        assert not (problems := store.check()), problems
        for name, book in self.books.items():
            try:
                _audit(store.tables[name], book, rebooted or power_lost, power_lost, damaged)
            except AssertionError as error:
                raise AssertionError(f"table {name!r}: {error}") from error
        spare = store.tables.get("spare")
        assert (spare is not None) in self.spare, "a table came or went"
        if spare:
            payloads.verify("text", spare.get(spare.ids))
        self.spare, self._acknowledged = {spare is not None}, []
        assert not (problems := store.check()), problems
        assert store.usage().disk_bytes <= store.usage().disk_budget


def _facts(call):
    if call.priorities:
        yield from ((("priority", id), value) for id, value in zip(call.ids, call.priorities, strict=True))
    if call.kind == "update" or (call.kind in ADDS and call.table == "state"):
        yield from ((("version", id), call.version) for id in call.ids)
    if call.kind == "end_episode":
        yield from ((("end", id), True) for id in call.ids)
    elif call.kind in ADDS:
        yield from zip((("end", id) for id in call.ids), payloads.terminated(call.tags).tolist(), strict=True)


def _audit(table, book, rebooted, power_lost, damaged):
    ids, capacity = table.ids, TABLES[table.name]["capacity"]
    assert book.sure <= ids.stop <= book.next, f"{ids} must end within {book.sure} and {book.next}"
    # Steps that a power loss took had already evicted older ones.
    evicted = (book.next if power_lost else ids.stop) - book.keeps
    assert max(book.gone, ids.stop - capacity) <= ids.start <= max(book.may_go, evicted), f"{ids} begins wrongly"
    found = _read(table, [book.tags[id] for id in ids]) if ids else {}
    for (kind, id), value in found.items():
        allowed = book.facts[kind, id]
        # A priority that didn't reach the disk whole starts again as a new step's would.
        # Recovery can't tell a damaged one from that.
        reset = kind == "priority" and rebooted and (len(allowed) > 1 or damaged or (power_lost and id >= book.sure))
        assert value in allowed or (reset and value == TOP_PRIORITY), f"step {id} has {kind} {value}, not {allowed}"
    book.tags, book.facts = {id: book.tags[id] for id in ids}, {fact: (value,) for fact, value in found.items()}
    book.sure = book.next = ids.stop
    book.gone = book.may_go = ids.start


def _read(table, tags):
    """Reads the table in every way. Returns its facts."""
    name, ids = table.name, table.ids
    batch = table.get(ids)
    assert batch["tag"].tolist() == tags, "it holds other steps than were added"
    payloads.verify(name, batch)
    ends = _finished_steps(table, batch)
    found = {("end", id): id in ends for id in ids}
    if name == "state":
        found |= {("version", id): version for id, version in zip(ids, batch["echo"].tolist(), strict=True)}
    priorities = np.ones(len(ids)) if table.alpha is None else table.priorities(ids)
    if table.alpha is not None:
        found |= {("priority", id): priority for id, priority in zip(ids, priorities.tolist(), strict=True)}
    if priorities.any():
        assert priorities[table.sample(64, n_step=3, fields="tag").ids - ids.start].all(), "it drew priority 0"
    if table.alpha is None:
        payloads.verify_windows(name, table.sample_sequences(4, 1, burn_in=3))
    return found


def _finished_steps(table, batch):
    """Asserts that episodes and links join exactly the steps that belong together."""
    ids, tags = batch.ids.tolist(), batch["tag"].tolist()
    members = {}
    for index, episode in enumerate(batch.episode.tolist()):
        members.setdefault(episode, []).append(index)
    episodes = list(table.episodes())
    assert [episode.id for episode in episodes] == sorted(members), f"{sorted(members)} aren't {episodes}"
    successors, ends = [-1] * len(ids), set()
    for episode in episodes:
        rows = members[episode.id]
        assert len(episode) == len(rows) == tags[rows[-1]] - tags[rows[0]] + 1, f"{episode} has {len(rows)} steps"
        for row, later in itertools.pairwise(rows):
            successors[row] = ids[later]
        if episode.finished:
            ends.add(ids[rows[-1]])
        else:
            assert tags[rows[-1]] + 1 not in tags, f"{episode} was split"
    assert table.get(ids, length=2, fields="tag").ids[:, 1].tolist() == successors, "a link is wrong"
    return ends
