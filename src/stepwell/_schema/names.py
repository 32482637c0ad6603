"""Nested dicts, and the flat names such as "a/b" that stand for their leaves."""

import sys
from collections.abc import Iterable, Mapping
from typing import Any

from stepwell._errors import FieldError

MAX_FIELDS = 1024
MAX_DEPTH = 16
MAX_NAME = 256


def flatten(tree: object, where: str) -> dict[str, Any]:
    if not isinstance(tree, Mapping):
        raise FieldError(f"{where}: expected a dict of fields, got {type(tree).__name__}.")
    flat: dict[str, Any] = {}
    _collect(tree, "", flat, where, [MAX_FIELDS * MAX_DEPTH])
    return flat


def _collect(tree: Mapping[Any, Any], prefix: str, flat: dict[str, Any], where: str, keys_left: list[int]) -> None:
    for key, value in tree.items():
        if not isinstance(key, str):
            raise FieldError(f"{where}: a field's name must be a str, got {prefix}{key!r:.60}.")
        name = prefix + key
        keys_left[0] -= 1
        if len(name) > MAX_NAME or name.count("/") >= MAX_DEPTH:
            raise FieldError(
                f"{where}: field {name[:60]!r} is past the limit of {MAX_DEPTH} levels or {MAX_NAME} characters."
            )
        if len(flat) == MAX_FIELDS or keys_left[0] < 0:
            raise FieldError(f"{where}: got more than the limit of {MAX_FIELDS} fields. Stack some into one array.")
        if isinstance(value, Mapping):
            _collect(value, name + "/", flat, where, keys_left)
        elif name in flat:
            raise FieldError(f"{where}: field {name!r} is given twice.")
        else:
            flat[name] = value


def check_names(names: Iterable[str], where: str) -> None:
    """Makes sure that the names form a tree."""
    leaves = set(names)
    for name in leaves:
        parts = name.split("/")
        if "" in parts:
            raise FieldError(f"{where}: field {name!r} has an empty name, or an empty part between slashes.")
        for branch in ("/".join(parts[:depth]) for depth in range(1, len(parts))):
            if branch in leaves:
                raise FieldError(f"{where}: {branch!r} can't be both a field and the dict that holds {name!r}.")


def spellings(names: Iterable[str]) -> dict[str, Any]:
    """The keys by which a step can give each field, nested or flat. They lead to the field's index.

    >>> spellings(["obs", "info/lives"])
    {'obs': 0, 'info/lives': 1, 'info': {'lives': 1}}
    """
    root: dict[str, Any] = {}
    for index, name in enumerate(names):
        branch, rest = root, name
        while "/" in rest:
            branch[sys.intern(rest)] = index
            key, _, rest = rest.partition("/")
            branch = branch.setdefault(sys.intern(key), {})
        branch[sys.intern(rest)] = index
    return root


def select(wanted: object, names: Iterable[str], where: str) -> list[str]:
    """The names that `wanted` picks, in their own order. A dict's name picks all that it holds."""
    names = list(names)
    picked = set()
    for prefix in as_names(wanted, where):
        under = [name for name in names if name == prefix or name.startswith(prefix + "/")]
        if not under:
            raise FieldError(f"{where} has no field {prefix!r}. It has {some(names)}.")
        picked.update(under)
    return [name for name in names if name in picked]


def as_names(wanted: object, where: str) -> tuple[str, ...]:
    names = (wanted,) if isinstance(wanted, str) or not isinstance(wanted, Iterable) else tuple(wanted)
    if not all(isinstance(name, str) for name in names):
        raise FieldError(f"{where}: expected a field's name or a list of them, got {wanted!r:.80}.")
    return tuple(str(name) for name in names)


def is_unicode(text: str) -> bool:
    return not any("\ud800" <= character <= "\udfff" for character in text)


def some(names: Iterable[str]) -> str:
    shown = [repr(name) for name in names]
    return ", ".join(shown[:12]) + (f" and {len(shown) - 12} more" if len(shown) > 12 else "") or "none"
