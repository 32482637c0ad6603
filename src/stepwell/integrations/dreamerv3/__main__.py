"""Runs DreamerV3's `main.py`, with Stepwell's replay buffer in place of its own."""

import functools
import importlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from stepwell.integrations.dreamerv3 import Replay

_USAGE = "python -m stepwell.integrations.dreamerv3 [path/to/dreamerv3/main.py] --logdir ..."


def _with_our_replay(make_replay: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """The parallel runner makes its buffers in a spawned process, so this plugs in wherever it is called."""
    embodied: Any = importlib.import_module("embodied")
    embodied.Replay = embodied.replay.Replay = Replay
    return make_replay(*arguments, **options)


def _import_main(script: str | None) -> Any:
    module = "dreamerv3.main"
    if script is not None:
        path = Path(script).resolve()
        if not path.is_file():
            sys.exit(f"expected the path of DreamerV3's main.py, got {script!r}. Usage: {_USAGE}")
        sys.path.insert(0, str(path.parent.parent))
        module = f"{path.parent.name}.{path.stem}"
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name not in ("dreamerv3", module):
            raise
        sys.exit(f"can't find DreamerV3. Run this in its repository, or name its main.py: {_USAGE}")


if __name__ == "__main__":
    names_script = len(sys.argv) > 1 and not sys.argv[1].startswith("-")
    main = _import_main(sys.argv.pop(1) if names_script else None)
    main.make_replay = functools.partial(_with_our_replay, main.make_replay)
    main.main()
