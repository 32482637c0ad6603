"""The one rule by which a source's keys become fields."""

from collections.abc import Iterable, Mapping

from stepwell._errors import UsageError
from stepwell._schema import names

# D4RL's names. Every other key keeps its own, so this list can never grow.
_PLURALS = {
    "observations": "obs",
    "next_observations": "next_obs",
    "actions": "action",
    "rewards": "reward",
    "terminals": "terminated",
    "terminations": "terminated",
    "timeouts": "truncated",
    "truncations": "truncated",
}
_INFOS = ("info", "infos", "next_info", "next_infos")


def usual_name(key: str) -> str:
    top, slash, rest = key.partition("/")
    return _PLURALS.get(top, top) + slash + rest


class Naming:
    """Applies `rename`, `skip` and `infos`. They name a key or a group of keys, as the file or as the table would."""

    def __init__(self, rename: Mapping[str, str], skip: Iterable[str], infos: bool) -> None:
        self._rename, self._skip, self.keeps_infos = dict(rename), tuple(skip), infos
        self._seen: dict[str, None] = {}
        self._used: set[str] = set()

    def name_of(self, key: str, usual: str | None = None) -> str:
        """`usual` is its name unless it is renamed, where the source knows better than D4RL's names."""
        usual = usual_name(key) if usual is None else usual
        self._seen[key] = None
        for spelling in (key, usual):
            if old := self._match(spelling, self._rename):
                return self._rename[old] + spelling.removeprefix(old)
        return usual

    def skips(self, key: str, usual: str | None = None) -> bool:
        usual = usual_name(key) if usual is None else usual
        self._seen[key] = None
        matches = [self._match(spelling, self._skip) for spelling in (key, usual, self.name_of(key, usual))]
        return any(matches) or (not self.keeps_infos and key.partition("/")[0] in _INFOS)

    def fields_of(self, keys: Iterable[str], *, as_they_are: bool = False) -> dict[str, str]:
        """The field of each key that isn't skipped. With `as_they_are`, the keys are fields' names already."""
        usual = {key: key if as_they_are else None for key in keys}
        fields = {key: self.name_of(key, name) for key, name in usual.items() if not self.skips(key, name)}
        refuse_clashes(fields.items())
        return fields

    def refuse_unused(self, where: str) -> None:
        """Once all keys have been seen. A misspelt option would otherwise do nothing, in silence."""
        for option, given in (("--rename", self._rename), ("--skip", self._skip)):
            if unknown := [key for key in given if key not in self._used]:
                raise UsageError(f"{option}: {where} has no {names.some(unknown)}. It has {names.some(self._seen)}.")

    def _match(self, key: str, given: Iterable[str]) -> str | None:
        """The most exact of those that name the key, or a group that it is in."""
        matches = [each for each in given if key == each or key.startswith(each + "/")]
        self._used.update(matches)
        return max(matches, key=len, default=None)


def refuse_clashes(keys_and_fields: Iterable[tuple[str, str]]) -> None:
    keys: dict[str, str] = {}
    for key, field in keys_and_fields:
        if keys.setdefault(field, key) != key:
            raise ValueError(
                f"{keys[field]!r} and {key!r} would both be the field {field!r}. Use --rename or --skip on one of them"
            )
