"""Which episodes are deleted, and what labels they have. `values` are a table's in the catalog."""

import json
import struct
import zlib

from format.checksums import require

RUN = 4096
LABEL_HEADER = struct.Struct("<IIQ16x")


def deleted(values):
    runs = [(run, int(bits, 16)) for run, _, bits in values.get("deleted", [])]
    return {RUN * run + bit for run, bits in runs for bit in range(RUN) if bits >> bit & 1}


def labels(values, tape):
    """By episode. Episodes that are gone may be among them."""
    address = values.get("labels", [0])[0]
    end = values["flushed"][7] if len(values["flushed"]) > 7 else 0
    found = {}
    while address < end:
        crc, size, episode = LABEL_HEADER.unpack(tape[address : address + LABEL_HEADER.size])
        record = tape[address : address + LABEL_HEADER.size + size]
        require(zlib.crc32(record[4:], address % 2**32) == crc, f"the labels of episode {episode}")
        found[episode] = json.loads(record[LABEL_HEADER.size :])
        address += len(record)
    return found
