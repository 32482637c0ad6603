"""Reads a closed store from docs/format.md alone, to show that the page is enough. It shares no code with Stepwell."""

import math
import struct
import zlib
from collections import Counter, defaultdict

from format import catalog, episodes, fields, format1_frames, tapes
from format.checksums import GOLDEN, checksum, require, step_seed
from format.cursors import Up
from format.frames import Frames
from format.row_copies import row_copy
from format.rows import CARRIED_IN_PREVIOUS, Header, Layout, Reference


def read(folder):
    """The store's tables, by name."""
    file = (folder / "stepwell.data").read_bytes()
    magic, version, _, crc = struct.unpack_from("<8sI16sI", file)
    require(magic == b"STEPWELL" and crc == zlib.crc32(file[:28]), "the data file's header")
    store, tables = catalog.replay(folder, file)
    require(version <= 2 and not store.get("features"), "a newer format")
    require(not store["dirty"], "a store that wasn't closed")
    return {values["name"]: Table(values) for values in tables}


class Table:
    """`met` counts the parts of the format that reading has met, as in `met["codecs"]["raw"]`.

    `ids` spans deleted episodes too, and `readable_ids()` leaves their steps out.
    """

    def __init__(self, values):
        self.tapes, self.salts, self.alpha = values["tapes"], values["salts"], values["alpha"]
        end = values["flushed"][0]
        self.ids = range(max(values["first"], end - (values["capacity"] or end)), end)
        self.deleted = episodes.deleted(values)
        self.labels = episodes.labels(values, self.tapes[tapes.LABELS])
        self.fields = fields.parse(values["fields"])
        letters, has_locators = values.get("kinds") or (fields.format1_letters(self.fields), False)
        self.layout = Layout(self.fields, dict(zip(self.fields, letters, strict=True)))
        self.has_locators = has_locators and self.layout.width <= 256
        self.met = defaultdict(Counter)
        self.blobs = self.tapes[tapes.BLOBS]
        self.frames = Frames(self.blobs, self.met)

    def readable_ids(self):
        return [id for id in self.ids if self.header(id).episode not in self.deleted]

    def step(self, id):
        row = self.row(id)
        data = {name: self._placed(name, row) for name in self.layout.places}
        data |= self._mutable(id) | self._carried(id, row)
        return {name: field.value(data[name]) for name, field in self.fields.items()}

    def row(self, id):
        return self._verified(id, self.tapes[tapes.ROWS].entry(id, self.layout.width))

    def row_copy(self, id):
        copy = self.has_locators and row_copy(self.tapes[tapes.LOCATORS].entry(id, 5), self.layout, self.blobs)
        return self._verified(id, copy) if copy else None

    def header(self, id):
        return Header(self.row(id))

    def first_id(self, episode):
        return Up(self.tapes[tapes.EPISODES].entry(episode, 16)).number(8)

    def ragged_bytes_before(self, id):
        return Up(self.row(id)[-8:]).number(8)

    def priority(self, id):
        key = (step_seed(self.salts, id) + 1) * GOLDEN % 2**64
        bits = int.from_bytes(self.tapes[tapes.PRIORITIES].entry(id, 8), "little") ^ key
        (priority,) = struct.unpack("<d", bits.to_bytes(8, "little"))
        (mass,) = struct.unpack("<d", self.tapes[tapes.MASSES].entry(id, 8))
        require(math.isclose(mass, priority**self.alpha if priority else 0), f"the priority of step {id}")
        return priority

    def _verified(self, id, row):
        require(checksum(step_seed(self.salts, id), row[9:]) == Header(row).checksum, f"the checksum of row {id}")
        return row

    def _placed(self, name, row):
        """The bytes of a field that has a place in the row."""
        field, held = self.fields[name], row[self.layout.places[name]]
        match self.layout.letters[name]:
            case "I":
                return held
            case "R":
                return self._blob(Reference(held, self.blobs))
            case "F":
                reference = Reference(held, self.blobs)
                self.met["formats"][2 if reference.size >> 31 else 1] += 1
                if reference.size >> 31:
                    return self.frames.value(field, reference, reference.checksum)
                return format1_frames.value(self.blobs, field, reference)
            case "P":
                reference = Reference(row[self.layout.places[fields.successor(name)]], self.blobs)
                expected, links = struct.unpack("<IB", held)
                return self.frames.value(field, reference, expected, links)

    def _blob(self, reference):
        data = self.blobs[reference.address : reference.address + reference.size]
        require(checksum(1, data) == reference.checksum, "the checksum of a blob")
        return data

    def _carried(self, id, row):
        if not self.layout.named("C"):
            return {}
        header, reference = Header(row), Reference(row[self.layout.carried_reference], self.blobs)
        self.met["carried blocks"]["previous row" if header.flags & CARRIED_IN_PREVIOUS else "blob"] += 1
        if header.flags & CARRIED_IN_PREVIOUS:
            block = self.row(id - header.back)[self.layout.successors]
            require(checksum(1, block) == reference.checksum, "the checksum of a carried block")
        else:
            block = self._blob(reference)
        cursor = Up(block)
        return {name: cursor.take(self.fields[name].size) for name in self.layout.named("C")}

    def _mutable(self, id):
        sizes = {name: self.fields[name].size for name in self.layout.named("M")}
        if not sizes:
            return {}
        size = 8 + sum(max(size, 1) for size in sizes.values())
        both = self.tapes[tapes.STATE].entry(id, 2 * size)
        version = max(both[:size], both[size:], key=lambda version: Up(version, 4).number(4))
        require(checksum(step_seed(self.salts, id), version[4:]) == Up(version).number(4), f"the version of step {id}")
        self.met["versions"]["first" if version == both[:size] else "second"] += 1
        cursor = Up(version, 8)
        return {name: cursor.take(max(size, 1))[:size] for name, size in sizes.items()}
