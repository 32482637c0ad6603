"""Stand-ins for batched simulators, with the habits of the real ones. Each keeps a log of the steps that it took.

An observation is (env, episode, t). Env i's episodes last i + 2 steps, and the odd ones are truncated.
"""

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

STATE = spaces.Box(0, 1000, (3,))


class World:
    """The physics. It writes into the same tensors at every step."""

    def __init__(self, count):
        self.state = torch.tensor([[env, -1.0, 0] for env in range(count)])
        self.reward, self.log = torch.zeros(count), []
        self.terminated, self.truncated = torch.zeros(2, count, dtype=bool)

    def restart(self, envs):
        self.state[envs, 1] += 1
        self.state[envs, 2] = 0

    def advance(self, action):
        before, action = self.state.tolist(), torch.as_tensor(np.array(action.tolist())).reshape(-1, 1)
        self.state[:, 2] += 1
        self.reward[:] = self.state[:, 2] + action[:, 0]
        over, odd = self.state[:, 2] == self.state[:, 0] + 2, self.state[:, 1] % 2 == 1
        self.terminated[:], self.truncated[:] = over & ~odd, over & odd
        columns = (action, self.reward, self.state, self.terminated, self.truncated)
        self.log += zip(before, *(column.tolist() for column in columns), strict=True)
        return over


class IsaacLab(gymnasium.Env):
    """`ManagerBasedRLEnv`. Its `extras` is one dict that only grows, so a `final_obs` stays there."""

    is_vector_env, device = True, "cpu"

    def __init__(self, count, compute_final_obs=False):
        self.num_envs, self.compute_final_obs, self.world, self.extras = count, compute_final_obs, World(count), {}
        self.single_observation_space, self.single_action_space = spaces.Dict(policy=STATE), spaces.Box(0, 1, (1,))
        self.observation_space = batch_space(self.single_observation_space, count)
        self.action_space = batch_space(self.single_action_space, count)
        self.episode_length_buf = self.world.state[:, 2]

    def reset(self, seed=None, env_ids=None, options=None):
        self.world.restart(slice(None) if env_ids is None else env_ids)
        self.extras["log"] = {"Episode_Reward/alive": torch.tensor(0.5)}
        return self._observe(), self.extras

    def reset_to(self, state, env_ids):
        self.world.state[env_ids] = state

    def step(self, action):
        world = self.world
        over = world.advance(action)
        self.extras["t"] = world.state[:, 2].clone()
        if over.any() and self.compute_final_obs:
            self.extras["final_obs"] = {"policy": world.state.clone()}
        world.restart(over)
        return self._observe(), world.reward, world.terminated, world.truncated, self.extras

    def _observe(self):
        self.extras["privileged"] = self.world.state
        return {"policy": self.world.state}


class ManiSkill(gymnasium.Env):
    """`BaseEnv`, which never resets by itself. With one env, its action space has no axis for the envs."""

    __module__ = "mani_skill.envs.sapien_env"

    def __init__(self, count):
        self.num_envs, self.world = count, World(count)
        self.single_observation_space, self.single_action_space = STATE, spaces.Box(0, 1, (1,))
        self.observation_space = batch_space(STATE, count)
        self.action_space = batch_space(self.single_action_space, count) if count > 1 else self.single_action_space

    def reset(self, seed=None, options=None):
        self.world.restart((options or {}).get("env_idx", slice(None)))
        return self.world.state, {"elapsed_steps": self.world.state[:, 2].int(), "reconfigure": False}

    def step(self, action):
        world = self.world
        world.advance(action)
        return world.state, world.reward, world.terminated, world.truncated, {"elapsed_steps": world.state[:, 2].int()}


class ManiSkillVector(gymnasium.vector.VectorEnv):
    """`ManiSkillVectorEnv`. When some envs end, the info is the reset's, and it masks `elapsed_steps` for the rest."""

    def __init__(self, count, auto_reset=True):
        self._env, self.auto_reset, self.ignore_terminations = ManiSkill(count), auto_reset, False
        self.num_envs, self.world, self.metadata = count, self._env.world, {"autoreset_mode": "SameStep"}
        for name in ("single_observation_space", "single_action_space", "observation_space", "action_space"):
            setattr(self, name, getattr(self._env, name))

    @property
    def unwrapped(self):
        return self._env

    def reset(self, *, seed=None, options=None):
        return self._env.reset(seed, options)

    def step(self, action):
        obs, reward, terminated, truncated, info = self._env.step(action)
        info["episode"] = {"length": info["elapsed_steps"].clone()}
        if self.auto_reset and (over := terminated | truncated).any():
            final = {"final_observation": obs.clone(), "final_info": info}
            obs, info = self.reset(options={"env_idx": over.nonzero()[:, 0]})
            info |= final | dict.fromkeys(("_final_observation", "_final_info", "_elapsed_steps"), over)
        return obs, reward, terminated, truncated, info


class CpuGym(gymnasium.Wrapper):
    """ManiSkill's `CPUGymWrapper`, which makes a plain env of a batch of one."""

    def __init__(self, env):
        super().__init__(env)
        self.observation_space = STATE

    def reset(self, **arguments):
        return self.env.reset(**arguments)[0][0].numpy(), {}

    def step(self, action):
        obs, *numbers, _ = self.env.step(action)
        return obs[0].numpy(), *(number.item() for number in numbers), {}


class Brax:
    """`VectorGymWrapper`: no Gymnasium class, no info from `reset`, and one `done` of floats."""

    def __init__(self, count):
        self.num_envs, self.world = count, World(count)

    def reset(self):
        self.world.restart(slice(None))
        return self.world.state.numpy()

    def step(self, action):
        world = self.world
        world.restart(over := world.advance(action))
        return world.state.numpy(), world.reward.numpy(), over.float().numpy(), {"truncation": world.truncated.float()}
