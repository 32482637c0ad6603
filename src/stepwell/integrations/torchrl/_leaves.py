"""Between one leaf of a form and the field that holds it."""

import functools
from typing import Any

import numpy as np
import torch
from tensordict import NonTensorData, NonTensorStack

from stepwell._schema.convert import Array
from stepwell._schema.field import Field

Form = dict[str, Any]

_BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32}


def is_text(leaf: Form) -> bool:
    return leaf.get("dtype") == "str"


@functools.cache
def _dtypes(name: str) -> tuple[torch.dtype, torch.dtype]:
    """The dtype, and the one that it is stored as: its bits, if NumPy lacks it, as it does bfloat16."""
    dtype: torch.dtype = vars(torch)[name]
    # Importing JAX adds its own dtypes to this dict.
    is_numpys = name in np.sctypeDict and np.sctypeDict[name].__module__ == "numpy"
    return dtype, dtype if is_numpys else _BITS[dtype.itemsize]


def dtype_of(leaf: Form) -> torch.dtype:
    return _dtypes(leaf["dtype"])[0]


def field_of(leaf: Form) -> Field:
    return Field(leaf["shape"], str if is_text(leaf) else _dtypes(leaf["dtype"])[1])


def to_array(leaf: Form, tensor: Any) -> Any:
    """Casts as assigning to a tensor would. Text stays a list."""
    if is_text(leaf):
        return tensor
    dtype, stored = _dtypes(leaf["dtype"])
    return tensor.detach().to("cpu", dtype).resolve_conj().resolve_neg().view(stored).numpy()


def to_tensor(leaf: Form, array: Array, device: torch.device) -> torch.Tensor:
    return torch.from_numpy(array).view(dtype_of(leaf)).to(device)


def to_texts(texts: list[str], axes: tuple[int, ...]) -> Any:
    if not (axes and texts):
        return NonTensorData(data=texts[0] if texts else "", batch_size=axes)
    return NonTensorStack.from_list(np.array(texts, object).reshape(axes).tolist())
