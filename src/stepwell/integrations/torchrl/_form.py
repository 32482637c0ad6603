"""Between TorchRL's nested data and a table's flat fields.

A *form* is the nesting as JSON, so that it can be stored with the table. A leaf is `{"field", "dtype", "shape"}`.
A branch is `{"kind", "items"}`, and a TensorDict's also has the `shape` and `names` of a step's batch dimensions.
"""

import functools
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from urllib.parse import quote, unquote

import numpy as np
import torch
from tensordict import TensorDict, is_tensor_collection, is_tensorclass
from tensordict.utils import is_non_tensor

from stepwell._errors import FieldError, UsageError
from stepwell.integrations._refusals import Unsupported
from stepwell.integrations.torchrl._leaves import Form, is_text

Tensors = dict[str, Any]  # or for text, arrays of objects, and lists once they are flat

_CONTAINERS: dict[type, str] = {dict: "dict", list: "list", tuple: "tuple"}
_tensorclasses: weakref.WeakValueDictionary[str, type] = weakref.WeakValueDictionary()


def take_apart(data: Any, lead: int) -> tuple[Form, Tensors]:
    """The form of a step, and a tensor for each field. `lead` axes count the steps. With none, a tensor gets one."""
    tensors: Tensors = {}
    return _describe(data, "data", lead, tensors), tensors


def axes_of(tensors: Tensors, lead: int) -> tuple[int, ...]:
    """Those that count the steps, going by the first field."""
    if not tensors:
        raise FieldError("expected data with at least one tensor, got none.")
    return tuple(next(iter(tensors.values())).shape[:lead])


def flatten(tensors: Tensors, axes: tuple[int, ...]) -> Tensors:
    """From `[*axes, ...]` to `[steps, ...]`."""
    flat, axes = {}, axes or (1,)
    for name, tensor in tensors.items():
        if (got := tuple(tensor.shape[: len(axes)])) != axes:
            wanted, got_text = (" x ".join(map(str, shape)) for shape in (axes, got))
            each = "one for each index" if len(axes) == 1 else "as time x envs"
            raise FieldError(f"{name}: expected {wanted} steps, {each}, got {got_text}.")
        flat[name] = tensor.ravel().tolist() if isinstance(tensor, np.ndarray) else tensor.flatten(0, len(axes) - 1)
    return flat


def _describe(data: Any, name: str, lead: int, tensors: Tensors) -> Form:
    if isinstance(data, np.ndarray | np.number | np.bool_ | int | float):
        data = torch.as_tensor(np.array(data) if isinstance(data, np.ndarray) else data)
    if isinstance(data, torch.Tensor) and not data.is_nested and data.layout is torch.strided:
        if data.ndim < lead:
            wanted = "a leading axis with a row for each step" if lead == 1 else f"{lead} leading axes for the steps"
            raise FieldError(f"{name}: expected {wanted}, got {list(data.shape) or 'a scalar'}.")
        tensors[name] = data if lead else data[None]
        return {"field": name, "dtype": str(data.dtype).removeprefix("torch."), "shape": list(data.shape[lead:])}
    if is_non_tensor(data):
        tensors[name] = _texts(data.tolist() if lead else [data.tolist()], name, max(lead, 1))
        return {"field": name, "dtype": "str", "shape": []}
    form: Form
    if is_tensor_collection(data):
        if lead > max(data.ndim, 1):
            raise FieldError(f"{name}: expected {lead} batch dimensions for the steps, got {list(data.batch_size)}.")
        form = {"kind": "TensorDict", "shape": list(data.batch_size[lead:]), "names": data.names[lead:]}
        if is_tensorclass(data):
            form["kind"] = f"{type(data).__module__}:{type(data).__qualname__}"
            _tensorclasses[form["kind"]], data = type(data), data._tensordict
    elif type(data) in _CONTAINERS or isinstance(data, Mapping):
        form = {"kind": _CONTAINERS.get(type(data), "dict")}
        data = data if isinstance(data, Mapping) else dict(enumerate(data))
    else:
        raise Unsupported(f"{name}: Storage holds dense tensors, got {type(data).__name__}. Exclude or encode it.")
    try:
        parts = {_label(name, key): part for key, part in data.items()}
    except RuntimeError as error:
        raise Unsupported(f"{name}: every step must have the same shapes. {error!s:.200}") from None
    form["items"] = {label: _describe(part, _field_name(name, label), lead, tensors) for label, part in parts.items()}
    return form


def _texts(nested: Any, name: str, lead: int) -> Any:
    items = [nested]
    for _ in range(lead):
        items = [item for part in items for item in (part if isinstance(part, list) else [None])]
    if not all(isinstance(item, str) for item in items):
        raise Unsupported(f"{name}: Storage holds tensors, or one str a step, got {nested!r:.60}. Encode it.")
    return np.array(nested, object)


def _label(parent: str, key: Any) -> str:
    """A key as a part of a field's name. No quoted str has a "#"."""
    if not isinstance(key, str | int):
        raise Unsupported(f"{parent}: Storage needs keys that are str or int, got {key!r:.60}.")
    return quote(key, safe="") if isinstance(key, str) else f"#{key:d}"


def _key(label: str) -> Any:
    return int(label[1:]) if label.startswith("#") else unquote(label)


def _field_name(parent: str, label: str) -> str:
    """`("next", "pixels")` is `next_data/pixels`, which a table stores once with the following `data/pixels`."""
    return "next_data" if (parent, label) == ("data", "next") else f"{parent}/{label}"


def merge(stored: Form, given: Form, name: str = "data") -> Form:
    """`stored`, with the keys that only `given` has."""
    if (wanted := _show(stored)) != (got := _show(given)):
        raise FieldError(f"{name}: expected each step to be {wanted}, got {got}.")
    if "field" in stored:
        return stored
    items = dict(stored["items"])
    for key, part in given["items"].items():
        items[key] = merge(items[key], part, _field_name(name, key)) if key in items else part
    return stored | {"items": items}


def _show(form: Form) -> str:
    return "a str" if is_text(form) else f"a {form.get('kind', 'tensor')} {form.get('shape', '')}".strip()


def leaves(form: Form) -> Iterator[Form]:
    if "field" in form:
        yield form
    for part in form.get("items", {}).values():
        yield from leaves(part)


def put_together(form: Form, get: Callable[[Form], Any], axes: tuple[int, ...], device: torch.device) -> Any:
    """`get(leaf)` gives a tensor `[*axes, ...]`."""
    if "field" in form:
        return get(form)
    kind = form["kind"]
    items = {_key(label): put_together(part, get, axes, device) for label, part in form["items"].items()}
    if kind in _CONTAINERS.values():
        return items if kind == "dict" else (list if kind == "list" else tuple)(items.values())
    names = [None] * len(axes) + form["names"] if any(form["names"]) else None
    data = TensorDict._new_unsafe(items, torch.Size([*axes, *form["shape"]]), device, names, nested=False)
    return data if kind == "TensorDict" else _tensorclass(kind).from_tensordict(data)


def _tensorclass(kind: str) -> Any:
    """Imports nothing, since the name may come from a file."""
    module, _, name = kind.partition(":")
    found = _tensorclasses.get(kind) or functools.reduce(_member, name.split("."), sys.modules.get(module))
    if not (isinstance(found, type) and is_tensorclass(found)):
        raise UsageError(f"the storage holds the tensorclass {kind!r:.200}. Import it before reading.")
    return found


def _member(holder: Any, name: str) -> Any:
    return getattr(holder, "__dict__", {}).get(name)
