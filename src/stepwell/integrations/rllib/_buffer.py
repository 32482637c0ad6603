"""The buffer that samples uniformly."""

import copy
from collections import Counter, deque
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from ray.rllib.utils.metrics.metrics_logger import MetricsLogger

from stepwell._errors import NotEnoughData
from stepwell._schema import arguments
from stepwell._schema.flags import flag
from stepwell._slots.ring import Ring
from stepwell._slots.stores import StoreLike
from stepwell.integrations._refusals import BadType, Unsupported
from stepwell.integrations.rllib import _installing, _metrics, _request, _sequences, _state
from stepwell.integrations.rllib._counts import Counting
from stepwell.integrations.rllib._drawing import Draw, Pick
from stepwell.integrations.rllib._episodes import Episodes, PriorityOf
from stepwell.integrations.rllib._reading import Reader, StoredEpisodes
from stepwell.integrations.rllib._request import Request
from stepwell.integrations.rllib._steps import Steps
from stepwell.integrations.rllib._tables import Tables


class EpisodeReplayBuffer(Counting):
    """Stands in for RLlib's `EpisodeReplayBuffer`, and for its `MultiAgentEpisodeReplayBuffer`.

    Which of the two it acts as follows from the episodes that it is given. To plug it into DQN or SAC, use `install`.
    The arguments that aren't listed here mean what they do in RLlib.

    Args:
        store: The `stepwell.Store` to keep the steps in, or its path. The default is the process's temporary store.
        name: Keeps the steps in the table of this name, which stays after the run, and resumes that table if it exists.
            Without a name the buffer gets a fresh table, which goes away with it.
        **kwargs: Are ignored, as in RLlib, which passes all of `replay_buffer_config`.

    Raises:
        ValueError: An argument is invalid, or the table `name` exists and was made with other arguments.

    Examples:
        >>> from ray.rllib.env.single_agent_episode import SingleAgentEpisode
        >>> from stepwell.integrations.rllib import EpisodeReplayBuffer
        >>> buffer = EpisodeReplayBuffer(1000)
        >>> steps = {"observations": [0, 1, 2], "actions": [1, 0], "rewards": [0.0, 1.0]}
        >>> buffer.add(SingleAgentEpisode(**steps, len_lookback_buffer=0))
        >>> buffer.get_num_episodes(), buffer.get_num_timesteps()
        (1, 2)
    """

    _alpha: float | None = None
    _NOT_SAVED: ClassVar[tuple[str, ...]] = ("_episodes", "_counts", "metrics")

    def __init__(
        self,
        capacity: int = 10000,
        *,
        batch_size_B: int = 16,
        batch_length_T: int = 64,
        metrics_num_episodes_for_smoothing: int = 100,
        store: StoreLike = None,
        name: str | None = None,
        **kwargs: Any,
    ) -> None:
        self.capacity = arguments.whole(capacity, "capacity", 1)
        self.batch_size_B, self.batch_length_T = batch_size_B, batch_length_T
        self.rng, self.metrics = np.random.default_rng(), MetricsLogger(root=False)
        self._metrics_num_episodes_for_smoothing = metrics_num_episodes_for_smoothing
        self._episodes = Episodes(Tables.open(self.capacity, self._alpha, store, name), self.capacity)
        self._start_counting()

    @classmethod
    def install(cls, algorithm: Any, **kwargs: Any) -> None:
        """Gives a DQN or a SAC a buffer of this class, made with the options in its `replay_buffer_config`.

        With `store_buffer_in_checkpoints`, the algorithm's checkpoints then hold the buffer.

        Args:
            algorithm: The algorithm, which RLlib passes to the callback.
            **kwargs: The callback's other arguments, which are ignored.

        Raises:
            NotImplementedError: The algorithm isn't DQN or SAC on RLlib's new API stack.

        Examples:
            ```python
            config = DQNConfig().environment("CartPole-v1")
            config.callbacks(on_algorithm_init=EpisodeReplayBuffer.install)
            config.training(replay_buffer_config={"capacity": 100_000, "store": "runs/dqn", "name": "replay"})
            algorithm = config.build_algo()
            ```
        """
        if not isinstance(algorithm.local_replay_buffer, cls):
            algorithm.local_replay_buffer = cls(**_installing.options_of(algorithm))
        buffer = algorithm.local_replay_buffer
        _installing.join_checkpoints(algorithm, buffer._save_to, buffer._load_from)  # noqa: SLF001

    def add(self, episodes: Any) -> None:  # type: ignore[override]
        """Copies a chunk of an episode, or a list of them. A call that is refused changes nothing."""
        self._add(episodes, lambda module: None)

    def sample(
        self,
        num_items: int | None = None,
        *,
        batch_size_B: int | None = None,
        batch_length_T: int | None = None,
        n_step: Any = None,
        beta: float | None = 0.0,
        gamma: float = 0.99,
        include_infos: bool = False,
        include_extra_model_outputs: bool = False,
        sample_episodes: bool | None = False,
        to_numpy: bool = False,
        lookback: int = 0,
        min_batch_length_T: int = 0,
        replay_mode: str = "independent",
        modules_to_sample: Iterable[Any] | None = None,
        **kwargs: Any,
    ) -> Any:
        """Gives a `SingleAgentEpisode` for each transition, or with `batch_length_T` for each slice, of each module.

        The uniform single-agent buffer needs `sample_episodes` for that, and otherwise gives arrays `[B, T, ...]`.
        """
        _request.check_mode(replay_mode)
        size = _request.batch_size(num_items, batch_size_B, self.batch_size_B)
        is_plain = not self._is_multi_agent() and self._alpha is None
        if is_plain and not flag(sample_episodes or False, "sample_episodes"):
            return self._sample_arrays(size, batch_length_T or self.batch_length_T)
        length = arguments.whole(batch_length_T or 0, "batch_length_T", 0)
        lookback = arguments.whole(lookback, "lookback", 0)
        request = Request(
            batch_size=size,
            slice_length=length if is_plain or length > 1 or lookback else 0,
            n_steps=_request.n_steps(n_step),
            beta=arguments.real(beta or 0.0, "beta", 1e30),
            gamma=arguments.real(gamma, "gamma", 1),
            lookback=lookback,
            min_length=arguments.whole(min_batch_length_T, "min_batch_length_T", 0),
            with_infos=flag(include_infos, "include_infos") or is_plain,
            with_outputs=flag(include_extra_model_outputs, "include_extra_model_outputs"),
        )
        episodes = self._sample_modules(request, self._steps_to_sample(modules_to_sample))
        return [episode.to_numpy() for episode in episodes] if flag(to_numpy, "to_numpy") else episodes

    def get_state(self) -> dict[str, Any]:
        """Returns a snapshot, which pickles with its steps. They are a copy in the store for as long as it is kept."""
        state = self._state()
        return state | {"tables": copy.deepcopy(state["tables"])}

    def set_state(self, state: dict[str, Any]) -> None:
        """Replaces the contents by a copy of those in `state`."""
        if not isinstance(state, Mapping):
            raise BadType(f"expected the dict that `get_state` returned, got {type(state).__name__}.")
        if "tables" not in state:
            raise Unsupported(
                "can't load the state of one of RLlib's own buffers. Load it there, and add its episodes."
            )
        store = self._episodes.tables.main.store
        self._adopt(
            state | {"tables": {key: Ring.copy_of(ring.handle, store) for key, ring in state["tables"].items()}}
        )

    def __getstate__(self) -> dict[str, Any]:
        attributes = {name: value for name, value in vars(self).items() if name not in self._NOT_SAVED}
        slots = {name: getattr(self, name) for name in ("capacity", "batch_size_B", "batch_length_T", "rng")}
        return {"attributes": attributes | slots, "state": self._state()}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        for name, value in saved["attributes"].items():
            setattr(self, name, value)
        self.metrics = MetricsLogger(root=False)
        self._episodes = Episodes(Tables(saved["state"]["tables"]), self.capacity)
        self._restore(saved["state"])

    def _state(self) -> dict[str, Any]:
        """What `get_state` returns, but with the buffer's own tables instead of copies."""
        return _state.describe(self._episodes.current()) | {"counts": dict(self._counts)}

    def _save_to(self, folder: Path) -> None:
        _state.save(self._state(), folder)

    def _load_from(self, folder: Path) -> None:
        self._adopt(_state.load(folder, self._episodes.tables.main.store))

    def _adopt(self, state: dict[str, Any]) -> None:
        self._episodes.tables.replace(state["tables"])
        self._restore(state)

    def _restore(self, state: dict[str, Any]) -> None:
        _state.restore(self._episodes, state)
        self._counts = Counter(state["counts"])

    def _add(self, episodes: Any, priority_of: PriorityOf) -> None:
        chunks = list(episodes) if isinstance(episodes, list | tuple | StoredEpisodes | deque) else [episodes]
        added, evicted = self._episodes.add(chunks, priority_of)
        self._count(added, evicted)
        self._update_add_metrics(**_metrics.of_add(added, evicted))

    def _steps_to_sample(self, modules: Iterable[Any] | None) -> list[Steps]:
        tables = self._episodes.tables
        if not (modules and self._is_multi_agent()):
            return [steps for steps in tables.values() if steps.count] or [tables[None]]
        wanted = list(dict.fromkeys([modules] if isinstance(modules, str) else modules))
        if unknown := [module for module in wanted if module not in tables]:
            raise NotEnoughData(f"module {unknown[0]!r} has no steps. The buffer has {self.get_module_ids()}.")
        return [tables[module] for module in wanted]

    def _sample_modules(self, request: Request, modules: list[Steps]) -> list[Any]:
        draws, episodes = [self._choose(request, steps) for steps in modules], []
        for draw, picks in draws:
            reader = Reader(draw.steps)
            if request.slice_length:
                episodes += reader.slices(picks, request.lookback)
            else:
                weights = self._weights(draw.steps, picks, request.beta)
                episodes += reader.transitions(picks, weights, request.gamma, request.with_infos, request.with_outputs)
        self._log_sample(draws, request.batch_size, not request.slice_length)
        return episodes

    def _choose(self, request: Request, steps: Steps) -> tuple[Draw, list[Pick]]:
        return request.choose(steps, self.rng)

    def _weights(self, steps: Steps, picks: list[Pick], beta: float) -> list[float]:
        return [1.0] * len(picks)

    def _sample_arrays(self, rows: int, length: int) -> dict[str, Any]:
        draw = Draw(self._episodes.tables[None], self.rng, range(1, 2), lambda _: 1)
        length = arguments.whole(length, "batch_length_T", 1)
        arrays, pieces = _sequences.sample(draw, rows, length)
        self._log_sample([(draw, pieces)], rows * length, False)
        return arrays

    def _log_sample(self, draws: list[tuple[Draw, list[Pick]]], size: int, has_n_steps: bool) -> None:
        for module in {None, *(draw.steps.module for draw, _ in draws)}:
            self._counts["sampled", module] += size
        self._update_sample_metrics(**_metrics.of_sample(draws, size, has_n_steps))
