"""A lossless, crash-safe replay store on disk that keeps to fixed budgets of RAM, disk and descriptors."""

import importlib as _importlib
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
    from stepwell._exchange.importing import import_table
    from stepwell._exchange.targets import export_table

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
    "export_table",
    "import_table",
    "open",
    "record",
]

# Tracebacks and pickles name these by their public path, which never changes.
for _name in globals().keys() & __all__:
    globals()[_name].__module__ = __name__


# These take long to import, so only those who use them pay for it.
_MODULES_OF_LAZY_NAMES = {
    "VectorEnv": "stepwell._collect.vector_env",
    "export_table": "stepwell._exchange.targets",
    "import_table": "stepwell._exchange.importing",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES_OF_LAZY_NAMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(_importlib.import_module(_MODULES_OF_LAZY_NAMES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
