"""What SheepRL's four buffers do alike."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import sheeprl
from sheeprl.data import buffers as stock
from sheeprl.utils import memmap

from stepwell._api.handles import handle_of
from stepwell._errors import BadIndex, FieldError, Missing, StepwellError, UsageError, from_os
from stepwell._schema import schema
from stepwell._schema.convert import Array
from stepwell._schema.field import Field
from stepwell._schema.flags import flag
from stepwell._schema.names import some
from stepwell._slots.ring import Ring
from stepwell._slots.saving import by_reference
from stepwell._tables.table_handle import provisional
from stepwell.integrations._casting import numbers
from stepwell.integrations._refusals import BadState, BadType, Unsupported

Arrays = dict[str, Array]

_SAMPLE_FLAGS = ("sample_next_obs", "clone", "online")
_OURS = {ValueError: UsageError, KeyError: Missing, IndexError: BadIndex, TypeError: BadType, RuntimeError: BadState}

# The adapters fill in private methods, which other versions name and call differently.
if not (sheeprl.__version__.startswith("0.8.") and hasattr(stock.EpisodeBuffer, "_online_pending")):
    raise Unsupported(f"Stepwell's buffers are for SheepRL 0.8, from 0.8.4 on. This is {sheeprl.__version__}.")


@contextlib.contextmanager
def our_errors() -> Iterator[None]:
    """SheepRL's errors keep their types and their words, and become `StepwellError`s."""
    try:
        yield
    except StepwellError:
        raise
    except OSError as error:
        raise from_os(error.errno, "use", str(error.filename)) from error
    except tuple(_OURS) as error:
        ours = next(ours for theirs, ours in _OURS.items() if isinstance(error, theirs))
        raise ours(*error.args) from error


def saved_state(buffer: Any, ring: Ring) -> dict[str, Any]:
    """As in SheepRL, a buffer with `memmap` is pickled by reference, unless the checkpoint asks for a copy."""
    refer = buffer._memmap and not memmap._COPIED_ON_PICKLE and not ring.handle.store.temporary
    return {**vars(buffer), "_ring": by_reference(ring) if refer else ring}


def as_arrays(data: Any) -> Arrays:
    """A dict of `[T, n_envs, ...]`, from one of arrays, tensors or lists, or from a buffer."""
    data = data.buffer if isinstance(data, stock.ReplayBuffer) else data
    if not isinstance(data, Mapping) or not data:
        raise FieldError(f"expected a dict of arrays [steps, n_envs, ...], got {data!r:.60}.")
    return {key: numbers(value, key) for key, value in data.items()}


def checked_flags(options: dict[str, Any]) -> dict[str, Any]:
    """The keywords of a `sample`, of which SheepRL would take some by their truth."""
    return options | {name: flag(options[name], name) for name in options.keys() & _SAMPLE_FLAGS}


def for_checking(data: Any) -> Any:
    """What `validate_args` looks at."""
    return as_arrays(data) if isinstance(data, stock.ReplayBuffer) else data


def extend(ring: Ring, steps: Arrays, fields: Mapping[str, Field]) -> None:
    """The first steps fix the fields, unless they are refused."""
    if ring.added:
        ring.extend(steps)
        return
    table = handle_of(ring.writable)
    with ring.locked, provisional([table]):
        table.declare(schema.declare(fields, table.where))
        ring.extend(steps)


def check_keys(data: Mapping[str, Any], known: Mapping[str, Any]) -> None:
    if data.keys() != known.keys():
        raise Missing(f"every step must have the keys {some(known)}, got {some(data)}.")


def field_of(key: str, array: Any, axes: int, mutable: bool = False) -> Field:
    if array.ndim < axes:
        raise BadState(f"key {key!r}: expected at least 2 dimensions, [steps, n_envs, ...], got {array.shape}.")
    return Field(array.shape[axes:], array.dtype, mutable)
