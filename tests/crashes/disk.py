"""What a disk may hold of a store's files when the power goes."""

import os

import numpy as np

PAGE, SECTOR = 4096, 512
NAMES = ("stepwell.data", "stepwell.heads", "stepwell.catalog0", "stepwell.catalog1")


class Disk:
    """For each file, the bytes that its last sync made durable, and then each later state that was seen."""

    def __init__(self, path):
        self._path = path
        self._states = {name: [self._read(name)] for name in NAMES}
        self._forgotten = {name: set() for name in NAMES}

    def look(self):
        for name, states in self._states.items():
            if (state := self._read(name)) != states[-1]:
                states.append(state)

    def written(self, fd, offset, size):
        self._forgotten[_name(fd)] -= set(range(offset // PAGE, (offset + size - 1) // PAGE + 1))

    def sync_failed(self, fd):
        """Linux marks the pages clean all the same, so no later sync writes them unless they are written again."""
        self._forgotten[_name(fd)] |= set(_unsynced_pages(_aligned(self._states[_name(fd)])))

    def synced(self, fd):
        states = self._states[_name(fd)]
        durable = bytearray(states[-1])
        for page in self._forgotten[_name(fd)]:
            span = slice(page * PAGE, min((page + 1) * PAGE, len(durable)))
            durable[span] = states[0][span].ljust(len(durable[span]), b"\0")
        states[:] = [bytes(durable)]

    def image(self, rng, fates):
        """The files, with one of `fates` drawn for each unsynced page."""
        return {name: _image(states, rng, fates) for name, states in self._states.items()}

    def _read(self, name):
        return (self._path / name).read_bytes()


def lay(image, path):
    path.mkdir()
    for name, data in image.items():
        (path / name).write_bytes(data)


def _name(fd):
    return os.path.basename(os.readlink(f"/proc/self/fd/{fd}"))


def _aligned(states):
    size = -(-max(map(len, states)) // PAGE) * PAGE
    return np.stack([np.frombuffer(state.ljust(size, b"\0"), np.uint8).reshape(-1, PAGE) for state in states])


def _unsynced_pages(states):
    return (states != states[0]).any(axis=(0, 2)).nonzero()[0].tolist()


def _image(states, rng, fates):
    length, states = len(rng.choice(states)), _aligned(states)
    image = states[0].copy()
    for page in _unsynced_pages(states):
        versions, noise = states[:, page], np.frombuffer(rng.randbytes(PAGE), np.uint8)
        match rng.choice(fates):
            case "kept":
                image[page] = versions[-1]
            case "dropped":
                pass
            case "stale":
                image[page] = rng.choice(versions)
            case "torn":
                for at in range(0, PAGE, SECTOR):
                    image[page, at : at + SECTOR] = rng.choice(versions)[at : at + SECTOR]
            case "garbled":
                image[page] = np.where((versions != versions[0]).any(axis=0), noise, versions[0])
            case "destroyed":
                image[page] = noise
    return image.tobytes()[:length]
