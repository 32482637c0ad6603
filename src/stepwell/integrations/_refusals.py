"""Errors that are also of the types that the frameworks raise. `_errors` has the others."""

from collections.abc import Callable
from typing import Any

from stepwell._errors import BadIndex as BadIndex  # older pickles look for it here
from stepwell._errors import StepwellError


class Unsupported(StepwellError, NotImplementedError):
    """The framework's own class can do this, and the adapter can't."""


class BadType(StepwellError, TypeError):
    pass


class BadState(StepwellError, RuntimeError):
    pass


def derived(get: Callable[[Any], Any]) -> Any:
    """An attribute of the framework's that follows from the table. Only its constructor may assign to it."""

    def refuse(buffer: Any, value: Any) -> None:
        # `buffer.rewards *= 2` edits the column, and then assigns it back.
        if "_ring" in vars(buffer) and not getattr(get(buffer), "_is_same", lambda other: False)(value):
            raise Unsupported(f"can't assign to {get.__name__}: it follows from the steps that were added.")

    return property(get, refuse)
