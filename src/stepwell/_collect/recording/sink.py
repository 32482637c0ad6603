"""What recorders write to, and what they are told."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

from stepwell._schema.field import Field

Transform = Callable[[dict[str, Any], dict[str, Any]], dict[str, Any] | None]


class Sink(Protocol):
    """What recording needs of a table, or of a sharded one."""

    @property
    def fields(self) -> Mapping[str, Field]: ...
    def add(self, step: Mapping[str, Any], *, stream: Any) -> Any: ...
    def add_batch(self, steps: Mapping[str, Any], *, streams: Any, mask: Any) -> Any: ...
    def end_episode(self, stream: Any) -> None: ...
    def cut(self, stream: Any) -> None: ...
