"""What can be told of a batched env before it runs: how many envs it has, and how they reset."""

import sys
from typing import Any

import gymnasium
from gymnasium.vector import AutoresetMode, VectorEnv

from stepwell._collect import spaces
from stepwell._collect.recording import layers
from stepwell._collect.workers.settings import as_mode
from stepwell._errors import UsageError

EPISODE_LENGTHS = "episode_length_buf"


def is_batched(env: Any, autoreset: Any) -> bool:
    """One env may have `num_envs` and still be plain, as under ManiSkill's `CPUGymWrapper`."""
    if isinstance(env, VectorEnv) or layers.is_from(layers.wrappers_of(env)[-1], "envpool"):
        return True
    if (count := layers.attribute(env, "num_envs")) is None:
        return False
    if count != 1 or not isinstance(env, gymnasium.Env):
        return True
    space = getattr(env, "observation_space", None)
    if space is not None and all((leaf.shape or ())[:1] == (1,) for _, leaf in spaces.leaves(space)):
        single = layers.attribute(env, "single_observation_space")
        if single is not None and single != space:
            return True
    keeps_space = space == getattr(layers.wrappers_of(env)[-1], "observation_space", None)
    return autoreset is not None or bool(keeps_space and (layers.attribute(env, "is_vector_env") or _stated_mode(env)))


def count_of(env: Any) -> int:
    core = layers.wrappers_of(env)[-1]
    if not layers.is_from(core, "envpool"):
        return int(layers.attribute(env, "num_envs"))
    if not isinstance(core, gymnasium.Env):
        raise UsageError("expected an EnvPool with Gymnasium's API. Make it with `envpool.make_gymnasium`.")
    if core.config["max_num_players"] > 1:  # type: ignore[attr-defined]
        raise UsageError("this EnvPool has several players in each env. Call `table.add` for each player yourself.")
    return len(core)  # type: ignore[arg-type]


def mode_of(env: Any, autoreset: Any) -> AutoresetMode | None:
    """None if it is left to the first episode's end to show."""
    known = _maniskills_mode(env) or _stated_mode(env) or _library_mode(env)
    if autoreset is None:
        # Simulators in the style of Isaac Lab have these. They reset in the same step as a rule, which is checked then.
        if known is None and all(layers.attribute(env, name) is None for name in ("is_vector_env", EPISODE_LENGTHS)):
            raise unknown_mode(env)
        return known
    given = as_mode(autoreset, "autoreset")
    # A wrapper may add an autoreset to an env that has none.
    if known not in (None, given, AutoresetMode.DISABLED):
        raise UsageError(
            f"autoreset is {given.name}, but the mode of {_name(env)} is {known and known.name}. Leave `autoreset=` "
            "out, or if a wrapper changes the mode, set that wrapper's metadata['autoreset_mode']."
        )
    return given


def unknown_mode(env: Any) -> UsageError:
    return UsageError(
        f"can't tell how {_name(env)} resets its envs, since it has no metadata['autoreset_mode']. Pass "
        "autoreset='same_step' if the step that ends an episode returns the next one's first observation, "
        "'next_step' if the step after it does, or 'disabled' if you reset them yourself."
    )


def _name(env: Any) -> str:
    return type(layers.wrappers_of(env)[-1]).__name__


def _stated_mode(env: Any) -> AutoresetMode | None:
    """The attribute comes first, because vector envs write their mode into metadata that other envs share."""
    core, metadata = layers.wrappers_of(env)[-1], getattr(env, "metadata", None)
    own = getattr(core, "autoreset_mode", None) if metadata is getattr(core, "metadata", None) else None
    # ale-py writes into the one that all vector envs inherit, and Gymnasium before 1.4 into that of single envs.
    is_anothers = (metadata is VectorEnv.metadata and "ale_py" in sys.modules) or (
        metadata is gymnasium.Env.metadata and not isinstance(core, VectorEnv)
    )
    stated = own or (None if is_anothers or not metadata else metadata.get("autoreset_mode"))
    return None if stated is None else as_mode(stated, f"the autoreset_mode of {_name(env)}")


def _library_mode(env: Any) -> AutoresetMode | None:
    core = layers.wrappers_of(env)[-1]
    if layers.is_from(core, "supersuit", "stable_baselines3", "isaaclab", "omni.isaac", "brax"):
        return AutoresetMode.SAME_STEP
    return AutoresetMode.NEXT_STEP if layers.is_from(core, "envpool") else None


def _maniskills_mode(env: Any) -> AutoresetMode | None:
    """Its metadata says same-step whatever `auto_reset` is."""
    *wrappers, core = layers.wrappers_of(env)
    if hasattr(core, "auto_reset") and hasattr(core, "ignore_terminations"):
        return AutoresetMode.SAME_STEP if core.auto_reset else AutoresetMode.DISABLED
    # Its plain env never resets by itself, but a wrapper from elsewhere may do it.
    own_wrappers = all(type(layer).__module__.startswith(("gymnasium.", "mani_skill.")) for layer in wrappers)
    return AutoresetMode.DISABLED if layers.is_from(core, "mani_skill") and own_wrappers else None
