"""`stepwell record`."""

import contextlib
import functools
import itertools
import os
import pkgutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

import stepwell
from stepwell._cli.progress import progress_bar
from stepwell._errors import UsageError
from stepwell._os.sizes import show_size

Policy = Callable[[Any], Any]


def record(
    env_id: Annotated[str, typer.Argument(help="A Gymnasium id, such as CartPole-v1 or ALE/Pong-v5.")],
    store: Annotated[Path, typer.Argument(help="The store's folder. An existing store is added to.")],
    steps: Annotated[int, typer.Option(min=1, help="How many steps to add, over all envs.")],
    envs: Annotated[int, typer.Option(min=1, help="How many envs to run. More than one run in workers.")] = 1,
    pixels: Annotated[bool, typer.Option("--pixels", help="Observe the rendered frames.")] = False,
    policy: Annotated[
        str | None,
        typer.Option(metavar="MODULE:FUNCTION", help="Maps one observation to an action. The default is random."),
    ] = None,
    ram: Annotated[str | None, typer.Option(metavar="SIZE", help="The RAM budget, such as 512MB.")] = None,
    disk: Annotated[str | None, typer.Option(metavar="SIZE", help="The disk budget, such as 20GB.")] = None,
) -> None:
    """Collect steps into the table `replay`."""
    # As with `python -m`, a policy or a `module:Env-v0` id may name a module in the current folder.
    sys.path.append(os.getcwd())
    act = None if policy is None else _load(policy)
    with contextlib.closing(_make(env_id, pixels, envs)) as plain, stepwell.open(store, ram=ram, disk=disk) as opened:
        table, play = opened.table("replay"), _play_one if envs == 1 else _play_many
        first = table.ids.stop
        try:
            with progress_bar("Recording") as progress:
                for done in itertools.accumulate(play(plain, table, act, steps)):
                    progress(done / steps)
        except BaseException as error:
            print(f"Stopped after {table.ids.stop - first:,} steps, which are kept.", file=sys.stderr)
            if isinstance(error, SystemExit):
                raise UsageError(f"the env or the policy called sys.exit({error.code!r}).") from None
            raise
        usage = opened.usage()
    print(
        f"Added {steps:,} steps. The store holds {usage.steps:,} in {usage.episodes:,} episodes: "
        f"{show_size(usage.raw_bytes)} raw, {show_size(usage.disk_bytes)} on disk."
    )


def _load(name: str) -> Policy:
    try:
        policy: Policy = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(f"--policy: can't load {name!r} ({error}). Give it as module:function.") from None
    if not callable(policy):
        raise UsageError(f"--policy: expected module:function, but {name!r} is a {type(policy).__name__}.")
    return policy


def _make(env_id: str, pixels: bool, count: int) -> Any:
    from stepwell._collect.presets import make_env

    # Made here in any case, so that a bad id is one line and not a worker's traceback.
    env = make_env(env_id, pixels)
    if count == 1:
        return env
    env.close()
    return stepwell.VectorEnv([functools.partial(make_env, env_id, pixels)] * count, autoreset_mode="SameStep")


def _play_one(env: Any, table: stepwell.Table, act: Policy | None, steps: int) -> Iterator[int]:
    env = stepwell.record(env, table)
    obs, _ = env.reset()
    for _ in range(steps):
        obs, _, terminated, truncated, _ = env.step(act(obs) if act else env.action_space.sample())
        if terminated or truncated:
            obs, _ = env.reset()
        yield 1


def _play_many(envs: Any, table: stepwell.Table, act: Policy | None, steps: int) -> Iterator[int]:
    wanted, count = iter(range(steps)), envs.num_envs
    # The last round may have more steps than are wanted.
    envs = stepwell.record(envs, table, transform=lambda step, _: None if next(wanted, None) is None else step)
    obs, _ = envs.reset()
    for done in range(0, steps, count):
        obs, *_ = envs.step(_act_on_each(act, obs, envs) if act else envs.action_space.sample())
        yield min(count, steps - done)


def _act_on_each(act: Policy, observations: Any, envs: Any) -> Any:
    from gymnasium.vector.utils import iterate

    from stepwell._collect.spaces import stack

    actions = [act(obs) for obs in iterate(envs.observation_space, observations)]
    try:
        return stack(envs.single_action_space, actions)
    except (TypeError, ValueError, LookupError):
        raise UsageError(
            f"--policy: expected an action in {envs.single_action_space}, got {actions[0]!r:.60}."
        ) from None
