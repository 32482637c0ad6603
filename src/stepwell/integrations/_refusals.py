"""Errors that are also of the types that the frameworks raise. `UsageError` and `Missing` cover the other two."""

from stepwell._errors import StepwellError


class Unsupported(StepwellError, NotImplementedError):
    """The framework's own class can do this, and the adapter can't."""


class BadIndex(StepwellError, IndexError):
    pass


class BadType(StepwellError, TypeError):
    pass


class BadState(StepwellError, RuntimeError):
    pass
