"""How a table keeps each of its fields. The catalog stores that, so a later rule changes no older table."""

import enum
import functools
from typing import NamedTuple

from stepwell._schema import schema
from stepwell._schema.field import Field, dtype_name, fixed_size, is_ragged

# References to a smaller value's frames would save nothing.
_MIN_FRAMED = 256
# Format 1 didn't store the letters, so its tables depend on this number for ever.
_MIN_FRAMED_IN_FORMAT_1 = 256


class Kind(enum.IntEnum):
    """As in `native/table/layout.hpp`. A kind's letter is the first of its name."""

    INLINE = 0
    CARRIED = 1
    FRAMED = 2
    RAGGED = 3
    MUTABLE = 4
    PRECEDING = 5


class Stored(NamedTuple):
    letters: str  # one for each field
    has_locators: bool


_BY_LETTER = {kind.name[0]: kind for kind in Kind}


def choose(fields: schema.Fields) -> Stored:
    """Decides how a new table stores each of its fields."""
    pairs = pairs_of(fields)
    kinds = {name: _kind(name, fields, pairs, fixed_size(field) >= _MIN_FRAMED) for name, field in fields.items()}
    # A long vector seldom shrinks, and then its steps lie apart, so that no one read could fetch two.
    has_pictures = any(kind == Kind.FRAMED and len(fields[name].shape) > 1 for name, kind in kinds.items())
    kinds |= {name: Kind.PRECEDING for name in pairs if kinds[name] == Kind.FRAMED}
    return Stored("".join(kind.name[0] for kind in kinds.values()), has_pictures)


def read(fields: schema.Fields, stored: Stored | None) -> dict[str, Kind]:
    """Each field's kind. A table whose fields were fixed in format 1 has none stored, and follows the old rule."""
    if stored:
        return {name: _BY_LETTER[letter] for name, letter in zip(fields, stored.letters, strict=True)}
    pairs = pairs_of(fields)
    return {name: _kind(name, fields, pairs, fixed_size(f) >= _MIN_FRAMED_IN_FORMAT_1) for name, f in fields.items()}


@functools.lru_cache(maxsize=16)
def check(text: str, stored: Stored) -> None:
    """Checks kinds that came from a file. Raises some built-in error unless the fields can be stored that way."""
    fields = schema.from_text(text)
    kinds, pairs = read(fields, stored), pairs_of(fields)
    for name, kind in kinds.items():
        is_framed = kinds[pairs.get(name, name)] == Kind.FRAMED and fixed_size(fields[name]) > 16
        possible = _kind(name, fields, pairs, is_framed)
        if kind != possible and not (kind == Kind.PRECEDING and possible == Kind.FRAMED and name in pairs):
            raise ValueError(f"field {name!r} can't be {kind.name.lower()}")


def pairs_of(fields: schema.Fields) -> dict[str, str]:
    """Each X whose next_X can have the same bytes."""
    pairs: dict[str, str] = {}
    for name in sorted(fields, key=len):
        field, later = fields[name], fields.get(f"next_{name}")
        alike = later and later.shape == field.shape and dtype_name(later) == dtype_name(field)
        if alike and name.partition("/")[0] != "reward" and name not in pairs.values():
            pairs[name] = f"next_{name}"
    return pairs


def _kind(name: str, fields: schema.Fields, pairs: dict[str, str], is_large: bool) -> Kind:
    field = fields[name]
    if field.mutable or is_ragged(field):
        return Kind.MUTABLE if field.mutable else Kind.RAGGED
    successor: Field | None = fields.get(pairs.get(name, ""))
    partner = next((fields[x] for x, later in pairs.items() if later == name), successor)
    if name.partition("/")[0] == "reward" or (partner and partner.mutable):
        return Kind.INLINE
    if is_large:
        return Kind.FRAMED
    return Kind.CARRIED if successor and fixed_size(field) else Kind.INLINE
