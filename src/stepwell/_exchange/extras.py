"""Names the extra that a format needs, when its library is missing."""

import contextlib
from collections.abc import Iterator

from stepwell._errors import UsageError


@contextlib.contextmanager
def needing(extra: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise UsageError(f"this needs Stepwell's `{extra}` extra: {error}.") from None
