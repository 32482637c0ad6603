"""The one way from a public object to the internal interface behind it."""

from typing import Protocol, TypeVar

Handle = TypeVar("Handle", covariant=True)


class HasHandle(Protocol[Handle]):
    @property
    def _handle(self) -> Handle: ...


def handle_of(public: HasHandle[Handle]) -> Handle:
    """A `Store`'s `StoreHandle`, or a `Table`'s `TableHandle`."""
    return public._handle  # noqa: SLF001
