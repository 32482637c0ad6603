"""A buffer's state as a dict, and as a folder. Old checkpoints hold both, so keys may be added but never changed."""

import pickle
from pathlib import Path
from typing import Any

from stepwell._os import atomic
from stepwell._slots import saving
from stepwell._slots.stores import StoreLike
from stepwell.integrations.rllib._episodes import Episodes

_REST = "state.pkl"


def describe(episodes: Episodes) -> dict[str, Any]:
    """The tables, and what they don't say. Env steps at which no agent acted have no row."""
    return {
        "tables": episodes.tables.rings(),
        "spaces": {module: steps.spaces for module, steps in episodes.tables.items()},
        "env_steps": {id: episode.env_steps for id, episode in episodes.by_id.items()},
    }


def restore(episodes: Episodes, state: dict[str, Any]) -> None:
    """Once `episodes` has that state's tables."""
    episodes.load(state["env_steps"])
    for module, spaces in state["spaces"].items():
        episodes.tables[module].spaces = spaces
    episodes.evict()


def save(state: dict[str, Any], folder: Path) -> None:
    """Each table becomes a store, within the RAM budget. The folder gets its name once it is whole."""
    with atomic.draft_of(folder) as draft:
        draft.mkdir()
        for index, ring in enumerate(state["tables"].values()):
            saving.save(ring, draft / str(index))
        with atomic.whole_file(draft / _REST, replace=False) as file:
            pickle.dump(state | {"tables": list(state["tables"])}, file)
        atomic.remove(folder)


def load(folder: Path, store: StoreLike) -> dict[str, Any]:
    """Its tables are fresh copies in `store`."""
    state: dict[str, Any] = pickle.loads((folder / _REST).read_bytes())
    return state | {"tables": {key: saving.load(folder / str(at), store) for at, key in enumerate(state["tables"])}}
