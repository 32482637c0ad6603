import pickle

import numpy as np
from conformance.driver import Driver, Steps, frames
from ray.rllib.env.multi_agent_episode import MultiAgentEpisode
from ray.rllib.env.single_agent_episode import SingleAgentEpisode

from stepwell.integrations import rllib
from stepwell.integrations.rllib._reading import StoredEpisodes


def steps_of(episodes):
    observations = [episode.get_observations(t) for episode in episodes for t in range(len(episode))]
    return Steps(*(np.array([each[key] for each in observations]) for key in Steps._fields))


class SingleAgent(Driver):
    """Each env has an episode running, whose id starts with the env's number."""

    slack, can_edit = 5, False

    def __init__(self, kind):
        self.kind = kind

    def make(self, capacity, **options):
        return self.kind(capacity, **options)

    def add(self, buffer, x, frame, ends):
        buffer.add([self.chunk(buffer, env, x[env], frame[env], ends[env]) for env in range(self.envs)])

    def chunk(self, buffer, env, x, frame, ends):
        id, t = self.running(buffer, env) or (f"{env} from {x}", 0)
        later = {"x": x + self.envs, "y": 0, "frame": frames(x + self.envs)[: len(frame)]}
        step = {"observations": [{"x": x, "y": 0, "frame": frame}, later], "actions": [0], "rewards": [0.0]}
        return SingleAgentEpisode(id, **step, terminated=ends, t_started=t, len_lookback_buffer=0)

    def running(self, buffer, env):
        for id, episode in reversed(buffer._episodes.current().by_id.items()):
            if id.startswith(f"{env} "):
                return None if episode.tracks[-1].is_done else (id, episode.env_steps)

    def held(self, buffer):
        return steps_of(buffer.episodes)

    def sample(self, buffer):
        return steps_of(buffer.sample(64, n_step=1, sample_episodes=True))

    def ways_of_saving(self):
        def by_state(buffer, folder, store):
            loaded = self.kind(buffer.capacity, store=store)
            loaded.set_state(pickle.loads(pickle.dumps(buffer.get_state())))
            return loaded

        def by_checkpoint(buffer, folder, store):
            buffer._save_to(folder / "replay_buffer")
            loaded = self.kind(buffer.capacity, store=store, name="restored")
            loaded._load_from(folder / "replay_buffer")
            return loaded

        return super().ways_of_saving() | {"state": by_state, "checkpoint": by_checkpoint}


class MultiAgent(SingleAgent):
    """The envs are the agents of one episode, each with a module and so a table of its own."""

    slack = 10

    def make(self, capacity, **options):
        return self.kind(capacity // self.envs, **options)

    def add(self, buffer, x, frame, ends):
        id, t = self.running(buffer, 0) or (f"0 from {x[0]}", 0)
        chunk = MultiAgentEpisode(id, env_t_started=t, agent_module_ids={env: f"m{env}" for env in range(self.envs)})
        for env in range(self.envs):
            part = chunk.agent_episodes[env] = self.chunk(buffer, env, x[env], frame[env], ends[env])
            part.t_started, part.t = t, t + 1
        chunk.env_t = t + 1
        buffer.add(chunk)

    def held(self, buffer):
        return steps_of(
            [each for steps in buffer._episodes.current().tables.values() for each in StoredEpisodes(steps)]
        )


DRIVERS = {
    "rllib": SingleAgent(rllib.EpisodeReplayBuffer),
    "rllib-prioritized": SingleAgent(rllib.PrioritizedEpisodeReplayBuffer),
    "rllib-multi-agent": MultiAgent(rllib.PrioritizedEpisodeReplayBuffer),
}
