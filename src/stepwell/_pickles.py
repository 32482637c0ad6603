"""The names by which pickles refer to private functions and classes, so that those can move.

A pickle stores a module and a name. What can end up in a user's checkpoint is marked `@pickled_as(name)`, and is then
stored as `stepwell._pickles.<name>`. A line of these tables may be added or pointed elsewhere, but never removed.
"""

import functools
import pkgutil
import sys
import types
from collections.abc import Callable
from typing import Any, TypeVar

Named = TypeVar("Named", bound=Callable[..., Any])

_HOMES = {
    "load_store": "stepwell._api.store:_unpickle",
    **{name: f"stepwell:{name}" for name in ("Batch", "Episode", "Field", "Loader", "Mixture", "Store", "Table")},
    "Tables": "stepwell._api.store:Tables",
    "load_view": "stepwell._api.view:_unpickle",
    "FixedSteps": "stepwell._read.subsets:FixedSteps",
    "Epoch": "stepwell._api.epochs:Epoch",
    "EpochPlan": "stepwell._api.epochs:Plan",
    "FieldStats": "stepwell._tables.stats:FieldStats",
    "Episodes": "stepwell._api.episodes:Episodes",
    "Usage": "stepwell._tables.usage:Usage",
    "StoreUsage": "stepwell._tables.usage:StoreUsage",
    "OwnStream": "stepwell._schema.arguments:OwnStream",
    "RecordedEnv": "stepwell._collect.recording.single:RecordedEnv",
    "Recipe": "stepwell._collect.recording.steps:Recipe",
    "load_embedded_ring": "stepwell._slots.ring:_load_embedded",
    "load_ring_by_reference": "stepwell._slots.saving:_load_reference",
    "load_ring_on_loan": "stepwell._slots.saving:_load_loan",
    "Column": "stepwell.integrations._column:Column",
    "Sb3Form": "stepwell.integrations.sb3._form:Form",
    "CpprbForm": "stepwell.integrations.cpprb._form:Form",
    "CpprbWindows": "stepwell.integrations.cpprb._nstep:Windows",
    "CpprbLeast": "stepwell._slots.least:Least",
    "TorchrlCheckpointer": "stepwell.integrations.torchrl._checkpoints:Checkpointer",
}

# The modules that the first release's pickles name and that are gone, with today's name for each of their members.
_OLD_MODULES = {
    "stepwell._store.store": {"_unpickle": "load_store", "_Tables": "Tables", "Store": "Store"},
    # A method that is pickled without its object names the module in which it was defined.
    "stepwell._store.table": {"Table": "Table"},
    "stepwell._batch": {"Batch": "Batch"},
    "stepwell._fields.field": {"Field": "Field"},
    "stepwell._loader": {"Loader": "Loader"},
    "stepwell._mixture": {"Mixture": "Mixture"},
    "stepwell._store.episodes": {"Episode": "Episode", "Episodes": "Episodes"},
    "stepwell._store.usage": {"Usage": "Usage", "StoreUsage": "StoreUsage"},
    "stepwell._fields.arguments": {"OwnStream": "OwnStream"},
    "stepwell.integrations.cpprb._least": {"Least": "CpprbLeast"},
    "stepwell.integrations._saving": {
        "_load_embedded": "load_embedded_ring",
        "_load_reference": "load_ring_by_reference",
        "_load_loan": "load_ring_on_loan",
    },
}


def pickled_as(name: str) -> Callable[[Named], Named]:
    def rename(member: Named) -> Named:
        assert _HOMES[name] == f"{member.__module__}:{member.__qualname__}", f"point {name!r} to its new home"
        member.__module__, member.__qualname__ = __name__, name
        return member

    return rename


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}. A pickle may need a newer Stepwell.")
    return pkgutil.resolve_name(_HOMES[name])


def _find_moved(members: dict[str, str], name: str) -> Any:
    if name not in members:
        raise AttributeError(name)
    return __getattr__(members[name])


def _stand_in_for_old_modules() -> None:
    for path, members in _OLD_MODULES.items():
        module = sys.modules[path] = types.ModuleType(path)
        vars(module)["__getattr__"] = functools.partial(_find_moved, members)
        # Importing a module first imports its package, which may be gone too.
        package = path.rpartition(".")[0]
        if package not in ("stepwell", "stepwell.integrations", "stepwell.integrations.cpprb"):
            sys.modules.setdefault(package, types.ModuleType(package))


_stand_in_for_old_modules()
