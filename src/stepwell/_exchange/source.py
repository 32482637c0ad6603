"""What the importer asks of each format's reader."""

import contextlib
import dataclasses
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

from stepwell._errors import StepwellError, UsageError, os_errors
from stepwell._exchange.naming import Naming
from stepwell._schema.convert import Array
from stepwell._schema.field import Field
from stepwell._tables.copying import Places

USUAL_NAME = "replay"
LFS_POINTER = b"version https://git-lfs"  # how a file begins that Git LFS hasn't fetched
_MAX_JSON_BYTES = 256 << 20


class Piece(NamedTuple):
    """Some steps, in the order in which they are to be added."""

    steps: dict[str, Any]  # by field: an array, or a list for a ragged or text field
    places: Places
    priorities: Array | None = None
    labels: list[bytes] | None = None  # JSON at an episode's first step, and empty at the others


@dataclasses.dataclass
class Account:
    """What the import tells its user. Saying a thing twice says it once."""

    notes: dict[str, None] = dataclasses.field(default_factory=dict)
    doubts: dict[str, None] = dataclasses.field(default_factory=dict)
    left_out: dict[str, str] = dataclasses.field(default_factory=dict)

    def note(self, sentence: str) -> None:
        """How the source was read."""
        self.notes[sentence] = None

    def doubt(self, sentence: str) -> None:
        """A warning: what the user may have meant otherwise."""
        self.doubts[sentence] = None

    def leave_out(self, key: str, reason: str) -> None:
        """`reason` goes on from "which", as in "holds pickled Python objects"."""
        self.left_out.setdefault(key, reason)

    def take_from(self, other: "Account") -> None:
        self.notes |= other.notes
        self.doubts |= other.doubts
        self.left_out |= other.left_out


@dataclasses.dataclass(frozen=True)
class Request:
    """What the user asked for, and what the store can give."""

    naming: Naming
    episodes: str | None
    ram: int
    piece_bytes: int  # how much of the source a reader may hold at a time
    require_room: Callable[[int], None]  # refuses a number of steps that can't fit the disk budget
    account: Account


@dataclasses.dataclass(frozen=True)
class Source:
    """A file or a data set that has been looked over. Its fields have their final names."""

    fields: dict[str, Field]
    steps: int
    pieces: Callable[[int], Iterator[Piece]]  # takes the most steps that a piece may have
    name: str = USUAL_NAME
    capacity: int | None = None
    alpha: float | None = None
    ragged_bytes: int = 0  # about what the ragged and text fields take in a step
    has_own_episodes: bool = True  # whether its format leaves no choice of where they end


@contextlib.contextmanager
def reading(path: Path, kind: str, title: str | None = None) -> Iterator[None]:
    """Words what goes wrong in a reader, which may raise `ValueError` with the bare cause.

    The formats' libraries report a bad file with errors of any class.
    """
    try:
        yield
    except (StepwellError, Warning):
        raise
    except Exception as error:
        if isinstance(error, PermissionError | FileNotFoundError):
            with os_errors("read", str(error.filename or path)):
                raise
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error) or "it is cut short"
        raise UsageError(f"can't import {title or f'{str(path)!r} as {kind}'}: {cause.rstrip('.'):.900}.") from error


def read_json(file: IO[bytes], name: str) -> dict[str, Any]:
    if len(text := file.read(_MAX_JSON_BYTES + 1)) > _MAX_JSON_BYTES:
        raise ValueError(f"{name!r} is past the limit of {_MAX_JSON_BYTES >> 20} MiB")
    return parse_json(text, repr(name))


def parse_json(text: bytes, where: str) -> dict[str, Any]:
    try:
        parsed = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{where} isn't a JSON object: {error}") from None
    if not isinstance(parsed, dict):
        raise ValueError(f"{where} isn't a JSON object, but {parsed!r:.60}")
    return parsed


def inside(root: Path, relative: str | Path) -> Path:
    """The file that a source's metadata names. Neither its name nor a link may lead out of the source."""
    home, path = root.resolve(), (root / relative).resolve()
    # In the Hugging Face cache, each file of a snapshot is a link into the repository's `blobs`.
    is_cached = home.parent.name == "snapshots" and path.parent == home.parent.parent / "blobs"
    if not path.is_relative_to(home) and not is_cached:
        raise ValueError(f"{str(relative)!r:.200} leads outside it, to {str(path)!r:.200}. Copy that file into it")
    return root / relative
