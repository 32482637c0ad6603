"""A buffer's tables. Modules may differ in their spaces, so each has its own."""

from collections.abc import Mapping
from typing import Any

from stepwell._errors import UsageError
from stepwell._slots import resuming
from stepwell._slots.ring import Ring
from stepwell._slots.stores import StoreLike
from stepwell.integrations.rllib._steps import Steps

# The buffer evicts whole episodes itself, so its tables never wrap around.
_ENDLESS = 2**40


class Tables(dict[Any, Steps]):
    """By module id. The main table, under None, has single-agent steps. A named one lists the modules in its notes."""

    def __init__(self, rings: Mapping[Any, Ring], name: str | None = None) -> None:
        super().__init__({module: Steps(ring, module) for module, ring in rings.items()})
        self._name = name

    @classmethod
    def open(cls, capacity: int, alpha: float | None, store: StoreLike, name: str | None) -> "Tables":
        main = Ring.open(_ENDLESS, store=store, name=name, alpha=alpha)
        if "capacity" not in main.notes:
            main.note(capacity=capacity)
        if (stored := main.notes["capacity"]) != capacity:
            raise resuming.refusal(main.handle.where, f"it has capacity {stored}, and this buffer {capacity}")
        return cls({None: main}, name)

    @property
    def main(self) -> Ring:
        return self[None].ring

    def rings(self) -> dict[Any, Ring]:
        return {module: steps.ring for module, steps in self.items()}

    def spans(self) -> list[tuple[int, int]]:
        """Each table's first and next id. It also opens the tables that another buffer of the same name has made."""
        for module in self.main.notes.get("modules", ()) if self._name else ():
            self.of(module)
        return [steps.ring.handle.span() for steps in self.values()]

    def of(self, module: Any) -> Steps:
        """That module's steps. Its table is opened, or made, the first time."""
        if module not in self:
            main, name = self.main, self._name and f"{self._name}/{module}"
            self[module] = Steps(Ring.open(_ENDLESS, store=main.store, name=name, alpha=main.table.alpha), module)
            if name and module not in main.notes.get("modules", ()):
                main.note(modules=[*main.notes.get("modules", ()), module])
        return self[module]

    def replace(self, copies: Mapping[Any, Ring]) -> None:
        """Takes over those fresh tables of its own store, under the names of the ones that it has."""
        if (theirs := copies[None].table.alpha) != (ours := self.main.table.alpha):
            raise UsageError(f"can't load this state: it is of a buffer with alpha {theirs}, and this one has {ours}.")
        for module in copies:
            self.of(module)
        copies[None].note(capacity=self.main.notes["capacity"], modules=self.main.notes.get("modules", []))
        self.main.store.flush()
        for module, steps in self.items():
            if module in copies:
                steps.ring.replace(copies[module])
            else:
                steps.ring.writable.discard()
            steps.ring.forget_claim()
