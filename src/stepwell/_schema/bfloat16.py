"""The one dtype that NumPy lacks. It comes from `ml_dtypes`, as in JAX, and is imported only when it is needed."""

import functools
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

NAME = "bfloat16"
# The bits of the significand, including the leading one that isn't stored.
BITS = 8


@functools.cache
def dtype() -> np.dtype[Any]:
    import ml_dtypes

    found: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return found


def is_it(candidate: Any) -> bool:
    return isinstance(candidate, np.dtype) and candidate.type.__name__ == NAME


def kind_of(candidate: np.dtype[Any]) -> str:
    """NumPy's own answer for bfloat16 is that it holds no numbers."""
    return "f" if is_it(candidate) else candidate.kind


def widened(array: NDArray[Any]) -> NDArray[Any]:
    """The same numbers, in one of NumPy's own dtypes."""
    return array.astype(np.float32) if is_it(array.dtype) else array


def from_torch(tensor: Any) -> NDArray[Any]:
    """Like `tensor.numpy()`, for any dtype that a field can have."""
    is_ours = str(tensor.dtype) == f"torch.{NAME}"
    array: NDArray[Any] = tensor.view(sys.modules["torch"].int16).numpy().view(dtype()) if is_ours else tensor.numpy()
    return array


def to_torch(array: Any, device: Any = None) -> Any:
    """Like `torch.as_tensor`, for any dtype that a field can have."""
    import torch

    if is_it(getattr(array, "dtype", None)):
        array = torch.as_tensor(np.asarray(array).view(np.int16)).view(torch.bfloat16)
    return torch.as_tensor(array, device=device)
