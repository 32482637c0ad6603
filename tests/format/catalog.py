"""Replays the journal, which gives each table's values and tapes."""

import itertools
import json
import re
import struct
import zlib
from collections import defaultdict

from format.checksums import require
from format.tapes import Tape

HEADER = struct.Struct("<4s6I")


def _generations(journal):
    """The sound records of one file: `{(generation, writing): {number: operations}}`."""
    found = defaultdict(dict)
    for match in re.finditer(b"\xf5SWL(?=.{24})", journal, re.DOTALL):
        _, crc, generation, writing, number, _, size = HEADER.unpack_from(journal, match.start())
        copy = journal[match.start() : match.start() + HEADER.size + size]
        if zlib.crc32(copy[8:]) == crc:
            found[generation, writing][number] = json.loads(zlib.decompress(copy[HEADER.size :]))
    return found


def operations(folder):
    complete = {}
    for name in ("stepwell.catalog0", "stepwell.catalog1"):
        for (generation, _), numbered in _generations((folder / name).read_bytes()).items():
            records = [numbered[number] for number in itertools.takewhile(numbered.__contains__, itertools.count())]
            if [] in records:
                complete[generation] = records
    require(complete, "the catalog")
    return itertools.chain.from_iterable(complete[max(complete)])


def _tapes(file, listed):
    tapes = defaultdict(lambda: Tape(file))
    for number, start, *extents in listed:
        tapes[number] = Tape(file, start, zip(extents[::2], extents[1::2], strict=True))
    return tapes


def replay(folder, file):
    """The store's values, and a list of its tables' values."""
    store, tables = {}, {}
    for operation in operations(folder):
        match operation:
            case ["store", values]:
                store |= values
            case ["table", table, values]:
                tables[table] = values | {"tapes": _tapes(file, values["tapes"])}
            case ["set", table, values]:
                tables[table] |= values
            case ["drop", table]:
                del tables[table]
            case ["rename", table, name]:
                tables[table]["name"] = name
            case ["delete", table, runs]:
                tables[table]["deleted"] = tables[table].get("deleted", []) + runs
            case ["grow", table, tape, offset, size]:
                tables[table]["tapes"][tape].extents.append((offset, size))
            case ["keep", table, tape, start, end]:
                tables[table]["tapes"][tape].keep(start, end)
            case _:
                require(operation[0] in ("space", "settle", "seal"), f"an unknown operation, {operation}")
    return store, list(tables.values())
