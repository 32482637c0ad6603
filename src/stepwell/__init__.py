"""A lossless, crash-safe replay store on disk that keeps to fixed budgets of RAM, disk and descriptors."""

from typing import TYPE_CHECKING, Any

from stepwell._api.episodes import Episode
from stepwell._api.loader import Loader
from stepwell._api.mixture import Mixture
from stepwell._api.rate_limiter import RateLimiter
from stepwell._api.store import Store, open
from stepwell._api.table import Table
from stepwell._api.view import View
from stepwell._collect.record import record
from stepwell._doctor.guard import Guard
from stepwell._errors import FieldError, NotEnoughData, StepwellError, StoreFull
from stepwell._read.batch import Batch
from stepwell._schema.field import Field

if TYPE_CHECKING:
    from stepwell._collect.vector_env import VectorEnv

__all__ = [
    "Batch",
    "Episode",
    "Field",
    "FieldError",
    "Guard",
    "Loader",
    "Mixture",
    "NotEnoughData",
    "RateLimiter",
    "StepwellError",
    "Store",
    "StoreFull",
    "Table",
    "VectorEnv",
    "View",
    "open",
    "record",
]

# Tracebacks and pickles name these by their public path, which never changes.
for _name in globals().keys() & __all__:
    globals()[_name].__module__ = __name__


def __getattr__(name: str) -> Any:
    """`VectorEnv` needs Gymnasium, which is imported only for those who use it."""
    if name != "VectorEnv":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from stepwell._collect.vector_env import VectorEnv

    return VectorEnv


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
