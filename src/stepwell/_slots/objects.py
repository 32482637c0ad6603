"""Python objects as bytes, for the frameworks that keep any object in an `info`.

Plain data becomes JSON. Anything else needs a pickle, and loading one runs code. So only a fresh table may hold
pickles: its steps come from this program, or from a pickle that it has loaded. A named table is found on disk.
"""

import base64
import json
import pickle
from collections import OrderedDict
from typing import Any

import numpy as np

from stepwell._errors import FieldError, UsageError
from stepwell._slots.ring import Ring

_AS_THEY_ARE = {type(None), bool, int, float, str}
_COLLECTIONS = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
_MAPPINGS = {kind.__name__: kind for kind in (dict, OrderedDict)}
_ARRAY_KINDS = "biufcSUmM"


class _NotPlain(Exception):
    pass


def pack(value: Any, ring: Ring, where: str) -> bytes:
    """The result isn't empty, and neither begins nor ends with a zero byte."""
    try:
        return json.dumps(_tagged(value), separators=(",", ":")).encode()
    except (_NotPlain, RecursionError) as cause:
        if ring.is_named:
            raise FieldError(
                f"{where}: a buffer with `name=` stores only plain numbers, text, NumPy arrays, and lists and dicts of "
                f"those, but got {cause}. Convert that value, or leave it out."
            ) from None
    import cloudpickle

    try:
        return bytes(cloudpickle.dumps(value, protocol=5))
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise FieldError(f"{where}: can't pickle {value!r:.60}: {error}. Leave that value out.") from None


def unpack(packed: bytes, ring: Ring) -> Any:
    if not packed.startswith(pickle.PROTO):
        return _untagged(json.loads(packed))
    if ring.is_named:
        raise UsageError(f"{ring.handle.where} holds a pickled object, which a buffer with `name=` never loads.")
    return pickle.loads(packed)


def _tagged(value: Any) -> Any:
    """Converts to what JSON holds. A value with no exact form there becomes a list that begins with its kind."""
    kind = type(value)
    if kind in _AS_THEY_ARE:
        return value
    if kind is dict and all(type(key) is str for key in value):
        return {key: _tagged(part) for key, part in value.items()}
    if kind in _MAPPINGS.values():
        return [kind.__name__, *([_tagged(key), _tagged(part)] for key, part in value.items())]
    if kind in _COLLECTIONS.values():
        return [kind.__name__, *map(_tagged, value)]
    if kind is complex:
        return ["complex", value.real, value.imag]
    if kind is bytes:
        return ["bytes", base64.b64encode(value).decode()]
    if kind is np.ndarray and value.dtype == object:
        return ["objects", value.shape, *map(_tagged, value.flat)]
    if (kind is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind in _ARRAY_KINDS:
        array = np.asarray(value)
        shape = array.shape if kind is np.ndarray else None
        return ["array", array.dtype.str, shape, base64.b64encode(array.tobytes()).decode()]
    raise _NotPlain(f"a {kind.__name__}")


def _untagged(value: Any) -> Any:
    if type(value) is dict:
        return {key: _untagged(part) for key, part in value.items()}
    if type(value) is not list:
        return value
    match value:
        case ["array", dtype, shape, text]:
            array = np.frombuffer(bytearray(base64.b64decode(text)), dtype)
            return array[0] if shape is None else array.reshape(shape)
        case ["complex", real, imaginary]:
            return complex(real, imaginary)
        case ["bytes", text]:
            return base64.b64decode(text)
        case ["objects", shape, *parts]:
            return np.fromiter(map(_untagged, parts), object, len(parts)).reshape(shape)
        case [kind, *pairs] if kind in _MAPPINGS:
            return _MAPPINGS[kind]((_untagged(key), _untagged(part)) for key, part in pairs)
    return _COLLECTIONS[value[0]](map(_untagged, value[1:]))
