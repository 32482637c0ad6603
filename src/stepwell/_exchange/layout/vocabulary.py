"""What people call their arrays. A name says what an array is for, and never changes its field's name."""

import re

ACTIONS = {"action", "actions", "act", "acts", "ac", "acs", "a"}
REWARDS = {"reward", "rewards", "rew", "rews", "r"}
OBSERVATIONS = {"obs", "observation", "observations", "next_obs", "next_observations", "info", "infos"}

# With a row for each step.
END_FLAGS = {
    *("terminated", "terminal", "terminals", "termination", "terminations", "is_terminal", "episode_terminals"),
    *("truncated", "truncateds", "terminateds", "truncation", "truncations", "timeout", "timeouts", "time_outs"),
    *("done", "dones", "is_done", "done_flags", "dones_float", "is_last", "episode_end", "episode_ends"),
}
GOES_ON_FLAGS = {"not_done", "not_dones"}
START_FLAGS = {"is_first", "first", "firsts", "episode_start", "episode_starts"}
STEP_TYPE = "step_type"  # dm_env's: 0 at an episode's first row, and 2 at its last
NUMBERS = re.compile(r"(episode|ep|traj|trajectory)(_?(id|ids|idx|idxs|index|indices|num|nums|number|numbers))?")

# With a row for each episode.
STARTS = re.compile(r"((episode|ep|traj|trajectory)_?)?(starts?|start_(idx|idxs|index|indices)|offsets)")
ENDS = re.compile(r"((episode|ep|traj|trajectory)_?)?(ends?|end_(idx|idxs|index|indices))")
SPLITS = re.compile(r"((episode|ep|traj|trajectory)_?)?(index|indices|splits|boundaries)")
LENGTHS = re.compile(r"((episode|ep|traj|trajectory|path|seq)s?_?)?(len|lens|length|lengths)")
# Those of the above that can't be something else in one episode's file, as `start` can be a position.
SURELY_OF_EPISODES = re.compile(r"(episode|ep|traj|trajectory)s?_.+|indices")


def plain(key: str) -> str:
    """In lower case, without a prefix such as the `next.` of LeRobot's and TorchRL's flags, or RLDS's `steps/`."""
    return re.sub(r"^(next[./]|expert_|data/|steps/)", "", key.lower())


def is_action(key: str) -> bool:
    return plain(key).partition("/")[0] in ACTIONS


def is_reward(key: str) -> bool:
    return plain(key).partition("/")[0] in REWARDS


def is_part_of_step(group: str) -> bool:
    """Such as `obs/0`, the first of a tuple of observations."""
    return not (OBSERVATIONS | ACTIONS | REWARDS).isdisjoint(group.lower().split("/"))


def is_agent(group: str) -> bool:
    return bool(re.search(r"agent|player|robot|adversary|arm|left|right", group, re.IGNORECASE))
