"""A store's four files: making them, finding them, and getting bytes onto the disk."""

from __future__ import annotations

import contextlib
import errno
import os
import struct
import tempfile
import time
import zlib
from collections.abc import Callable

from stepwell import _native
from stepwell._engine.waiting import POLL_SECONDS, check_wait
from stepwell._errors import AlreadyExists, FileError, Location, NotFound, beyond_repair, damaged, os_errors
from stepwell._os.syncing import sync_file, sync_folder

VERSION = 2
PAGE = 4096
DATA, HEADS, CATALOGS = "stepwell.data", "stepwell.heads", ("stepwell.catalog0", "stepwell.catalog1")
_NAMES = (CATALOGS[0], CATALOGS[1], HEADS, DATA)
# The data file has this name until the rest of a new store is in place.
_UNFINISHED = "stepwell.new"
_MAGIC = b"STEPWELL"
_HEADER = struct.Struct("<8sI16s")
# Where the heads file names the process that is opening or closing the store.
_GATE_PID = 15 * 8


class Files:
    """The open descriptors. `path` is the folder, also of a temporary store's nameless files."""

    def __init__(self, path: str, temporary: bool = False, readonly: bool = False, must_exist: bool = False) -> None:
        self.path, self.temporary, self.readonly = path, temporary, readonly
        self.location = Location(path, temporary)
        self._must_exist = must_exist or readonly
        self.fds: list[int] = []  # -1 for a file that a read-only store lacks
        self.uuid = b""
        self.salvaged = False
        self._made: list[str] = []

    # Byte-range locks live on a file that is never mapped: a child's inherited mapping would keep them alive.
    locks = property(lambda self: self._fd(0) if self._fd(0) >= 0 else self.data)
    heads = property(lambda self: self._fd(2))
    data = property(lambda self: self._fd(3))

    def catalog(self, generation: int) -> int:
        return self._fd(generation % 2)

    def _fd(self, index: int) -> int:
        return self.fds[index] if index < len(self.fds) else -1

    def open(self, resume: bool, salvage: bool, start: Callable[[], None]) -> None:
        """Opens or creates the files, and takes the gate. `start` writes a new store's first catalog.

        The caller goes on to `keep` them or to `abandon` them.
        """
        with os_errors("open", self.path):
            self._open_first()
        try:
            self.take_gate()
        except FileError as error:
            # Where there are no locks, nobody else is making a store in our new folder either.
            if self._made and error.errno != errno.ETIMEDOUT:
                self._made.insert(0, self._name(CATALOGS[0]))
            raise
        with os_errors("open", self.path):
            self._open_rest(resume, salvage, start)

    def keep(self) -> None:
        self._made = []

    def _open_first(self) -> None:
        if self.fds:
            return
        if self.temporary:
            for _ in _NAMES:
                with tempfile.TemporaryFile(dir=self.path) as file:
                    self.fds.append(os.dup(file.fileno()))
            return
        if not os.path.exists(self._name(DATA)):
            self._prepare_folder()
        self._open_existing(CATALOGS[0])

    def _prepare_folder(self) -> None:
        names = set(os.listdir(self.path)) if os.path.lexists(self.path) else set()
        if DATA in names:
            return
        if foreign := sorted(names - {*_NAMES, _UNFINISHED, "lost+found"}):
            raise FileError(
                f"{self.path!r} holds no store, but other files, such as {foreign[0]!r}. Use a new or empty folder.",
                errno.ENOTEMPTY,
            )
        if self._must_exist and not names & set(_NAMES):
            raise NotFound(f"there is no store at {self.path!r}.", errno.ENOENT)
        folder = self.path
        while not os.path.lexists(folder):
            self._made.append(folder)
            folder = os.path.dirname(folder)
        os.makedirs(self.path, exist_ok=True)

    def _open_rest(self, resume: bool, salvage: bool, start: Callable[[], None]) -> None:
        if self.temporary:
            return self._read_header(salvage) if self.size(self.data) else self._write_store(start)
        if not os.path.exists(self._name(DATA)):
            return self._create(start)
        self._made = []
        if not resume:
            raise AlreadyExists(
                f"{self.path!r} already holds a store, and resume=False. Choose another path, or resume it.",
                errno.EEXIST,
            )
        for name in _NAMES[1:]:
            self._open_existing(name)
        self._read_header(salvage)

    def _create(self, start: Callable[[], None]) -> None:
        if self.size(self.locks) and not os.path.exists(self._name(_UNFINISHED)):
            raise beyond_repair(self.path, f"{DATA} is missing")
        if self._must_exist or not os.fstat(self.locks).st_nlink:
            raise NotFound(f"there is no store at {self.path!r}.", errno.ENOENT)
        self._made[:0] = map(self._name, (DATA, *_NAMES[:3], _UNFINISHED))
        for name in (CATALOGS[1], HEADS, _UNFINISHED):
            self._open(name, os.O_RDWR | os.O_CREAT | os.O_TRUNC)
        os.ftruncate(self.locks, 0)
        self._write_store(start)
        self.sync(self.data)
        sync_folder(self.path)
        os.rename(self._name(_UNFINISHED), self._name(DATA))
        # On WSL's Windows drives, a descriptor doesn't follow its file through a rename.
        self._open(DATA, os.O_RDWR)
        os.close(self.fds.pop(3))
        sync_folder(self.path)
        sync_folder(os.path.dirname(self.path))

    def _write_store(self, start: Callable[[], None]) -> None:
        self._write_header()
        self.write(self.heads, 0, bytes(PAGE))
        start()

    def _write_header(self) -> None:
        self.uuid = os.urandom(16)
        self.write(self.data, 0, self._header().ljust(PAGE, b"\0"))

    def raise_version(self) -> None:
        """The header lies within one sector, which a disk writes whole or not at all."""
        self.write(self.data, 0, self._header())
        self.sync(self.data)

    def _header(self) -> bytes:
        header = _HEADER.pack(_MAGIC, VERSION, self.uuid)
        return header + zlib.crc32(header).to_bytes(4, "little")

    def _read_header(self, salvage: bool) -> None:
        raw = self.read(self.data, 0, _HEADER.size + 4).ljust(_HEADER.size + 4, b"\0")
        magic, version, self.uuid = _HEADER.unpack_from(raw)
        whole = magic == _MAGIC and zlib.crc32(raw[:-4]).to_bytes(4, "little") == raw[-4:]
        if whole and version > VERSION:
            raise FileError(
                f"store {self.path!r} has format version {version}, and this Stepwell reads up to {VERSION}. "
                "Upgrade Stepwell.",
                errno.ENOTSUP,
            )
        if not whole and not salvage:
            raise damaged(self.path, f"{DATA} doesn't begin with a store's header")
        if not whole:
            self._write_header()
            self.salvaged = True

    def take_gate(self) -> None:
        """Lets one process at a time open or close the store for writing. Closing the files also releases it."""
        times = 0
        while self.locks >= 0 and not _native.try_gate(self.locks, not self.readonly, os.fsencode(self.path)):
            times += 1
            time.sleep(POLL_SECONDS if times > 50 else POLL_SECONDS / 50)
            check_wait(self.path, self._gate_pid(), times - 50)

    def release_gate(self) -> None:
        if self.fds:
            _native.release_gate(self.locks)

    def sign_gate(self) -> None:
        if not self.readonly:
            self.write(self.heads, _GATE_PID, os.getpid().to_bytes(8, "little"))

    def _gate_pid(self) -> int:
        path = f"/proc/self/fd/{self.heads}" if self.temporary else self._name(HEADS)
        with contextlib.suppress(OSError), open(path, "rb") as file:
            file.seek(_GATE_PID)
            return int.from_bytes(file.read(4), "little")
        return 0

    @classmethod
    def of_process(cls, path: str, pid: int, fds: list[int], uuid: bytes) -> Files:
        """A temporary store's files, through the descriptors of a process that has it open."""
        files = cls(path, temporary=True)
        try:
            # The numbers may stand for other files by now, so the header is looked at before anything else.
            with open(f"/proc/{pid}/fd/{fds[3]}", "rb", 0, opener=_open_at_once) as file:
                if os.pread(file.fileno(), _HEADER.size, 0) != _HEADER.pack(_MAGIC, VERSION, uuid):
                    raise FileNotFoundError
            for fd in fds:
                files.fds.append(os.open(f"/proc/{pid}/fd/{fd}", os.O_RDWR))
        except OSError as error:
            files.close()
            raise NotFound(
                f"can't reach the temporary store of process {pid}, which must have it open, on this host, "
                "while its handle is unpickled. Give the store a path to keep it.",
                errno.ENOENT,
            ) from error
        return files

    def allocate(self, offset: int, size: int, reserve: bool) -> None:
        with os_errors(f"allocate {size:,} more bytes for", self.location):
            if reserve:
                os.posix_fallocate(self.data, offset, size)
            elif offset + size > self.size(self.data):
                os.ftruncate(self.data, offset + size)

    def read(self, fd: int, offset: int, size: int) -> bytes:
        with os_errors("read", self.location):
            return os.pread(fd, size, offset) if fd >= 0 else b""

    def write(self, fd: int, offset: int, data: bytes | memoryview) -> None:
        with os_errors(f"write {len(data):,} bytes to", self.location):
            done = 0
            while done < len(data):
                done += os.pwrite(fd, memoryview(data)[done:], offset + done)

    def sync(self, fd: int) -> None:
        if not self.temporary and not self.readonly:
            with os_errors("sync", self.location):
                sync_file(fd, data_only=True)

    def size(self, fd: int) -> int:
        return os.fstat(fd).st_size if fd >= 0 else 0

    def identity(self) -> tuple[int, int]:
        facts = os.fstat(self.data)
        return facts.st_dev, facts.st_ino

    def disk_bytes(self) -> int:
        return sum(os.fstat(fd).st_blocks * 512 for fd in self.fds if fd >= 0)

    def close(self) -> None:
        while self.fds:
            with contextlib.suppress(OSError):
                os.close(self.fds.pop())

    def abandon(self) -> None:
        """Closes, and removes what a failed creation has made."""
        for path in self._made:
            with contextlib.suppress(OSError):
                (os.rmdir if os.path.isdir(path) else os.unlink)(path)
        self._made = []
        # A forked child may share these descriptors, and would keep the gate shut.
        self.release_gate()
        self.close()

    def _name(self, name: str) -> str:
        return os.path.join(self.path, name)

    def _open(self, name: str, flags: int) -> None:
        self.fds.append(os.open(self._name(name), flags, 0o666))

    def _open_existing(self, name: str) -> None:
        """A writer makes a file that is missing. A reader does without it."""
        if not self.readonly:
            self._open(name, os.O_RDWR | os.O_CREAT)
        elif os.path.exists(self._name(name)):
            self._open(name, os.O_RDONLY)
        else:
            self.fds.append(-1)


def _open_at_once(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NONBLOCK | os.O_NOCTTY)
