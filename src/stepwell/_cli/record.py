"""`stepwell record`."""

import importlib.util
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.progress import track

import stepwell
from stepwell._errors import UsageError
from stepwell._system import show_size


def record(
    env_id: Annotated[str, typer.Argument(help="A Gymnasium id, such as CartPole-v1 or ALE/Pong-v5.")],
    store: Annotated[Path, typer.Argument(help="The store's folder. An existing store is added to.")],
    steps: Annotated[int, typer.Option(min=1, help="How many steps to add.")],
    ram: Annotated[str | None, typer.Option(metavar="SIZE", help="The RAM budget, such as 512MB.")] = None,
    disk: Annotated[str | None, typer.Option(metavar="SIZE", help="The disk budget, such as 20GB.")] = None,
) -> None:
    """Collect steps of a random policy into the table `replay`."""
    with _make(env_id) as plain, stepwell.open(store, ram=ram, disk=disk) as opened:
        env = stepwell.record(plain, opened.table("replay"))
        env.reset()
        for _ in track(range(steps), "Recording", console=Console(stderr=True)):
            _, _, terminated, truncated, _ = env.step(env.action_space.sample())
            if terminated or truncated:
                env.reset()
        usage = opened.usage()
    print(
        f"Added {steps:,} steps. The store holds {usage.steps:,} in {usage.episodes:,} episodes: "
        f"{show_size(usage.raw_bytes)} raw, {show_size(usage.disk_bytes)} on disk."
    )


def _make(env_id: str) -> Any:
    """An ALE game gets the standard preprocessing, and a stack of 4."""
    import gymnasium

    if has_atari := importlib.util.find_spec("ale_py") is not None:
        import ale_py

        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    try:
        env = gymnasium.make(env_id)
        if type(env.unwrapped).__name__ != "AtariEnv":
            return env
        env.close()
        env = gymnasium.wrappers.AtariPreprocessing(gymnasium.make(env_id, frameskip=1))
        return gymnasium.wrappers.FrameStackObservation(env, 4)
    except (gymnasium.error.Error, ImportError) as error:
        advice = "" if has_atari else " For Atari games, install Stepwell's `atari` extra."
        raise UsageError(f"can't make env {env_id!r}: {error}{advice}") from None
