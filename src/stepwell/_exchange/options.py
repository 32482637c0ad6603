"""An import's options, cleaned."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from stepwell._errors import UsageError
from stepwell._exchange import resizing
from stepwell._schema import names
from stepwell._schema.flags import flag

_KEYED_EPISODES = ("ends", "starts", "lengths", "number", "axis")


@dataclasses.dataclass(frozen=True)
class Options:
    episodes: str | None = None
    rename: Mapping[str, str] = dataclasses.field(default_factory=dict)
    skip: tuple[str, ...] = ()
    resize: resizing.Size | None = None
    infos: bool = True

    @classmethod
    def of(
        cls, episodes: Any = None, rename: Any = None, skip: Any = (), resize: Any = None, infos: Any = True
    ) -> "Options":
        """From a user's values."""
        kind, _, key = episodes.partition(":") if isinstance(episodes, str) else ("", "", "")
        if episodes is not None and episodes not in ("axis", "flat") and not (kind in _KEYED_EPISODES and key):
            forms = ", ".join(f"{kind}:KEY" for kind in _KEYED_EPISODES)
            raise UsageError(f"episodes: expected {forms}, axis or flat, got {episodes!r:.60}.")
        rename = {} if rename is None else rename
        if not isinstance(rename, Mapping) or not all(isinstance(n, str) and n for n in (*rename, *rename.values())):
            raise UsageError(
                f"rename: expected a dict of names, such as {{'dones': 'terminated'}}, got {rename!r:.60}."
            )
        skipped = names.as_names(() if skip is None else skip, "skip")
        size = None if resize is None else resizing.clean_size(resize)
        return cls(episodes, dict(rename), skipped, size, flag(infos, "infos"))
