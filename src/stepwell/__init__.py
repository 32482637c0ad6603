"""A lossless, crash-safe replay store on disk that keeps to fixed budgets of RAM, disk and descriptors."""

from stepwell._batch import Batch
from stepwell._collect.record import record
from stepwell._errors import FieldError, NotEnoughData, StepwellError, StoreFull
from stepwell._fields.field import Field
from stepwell._loader import Loader
from stepwell._mixture import Mixture
from stepwell._store.store import Store, open
from stepwell._store.table import Table

__all__ = [
    "Batch",
    "Field",
    "FieldError",
    "Loader",
    "Mixture",
    "NotEnoughData",
    "StepwellError",
    "Store",
    "StoreFull",
    "Table",
    "open",
    "record",
]

# Tracebacks and pickles name these by their public path, which never changes.
for _name in __all__:
    globals()[_name].__module__ = __name__
