"""What `record` returns for a batched env. Each wrapper is of the same kind as the env that it wraps."""

from typing import Any

import gymnasium

from stepwell._collect.recording import layers
from stepwell._collect.recording.batched import traits
from stepwell._collect.recording.batched.recorder import Recorder
from stepwell._errors import UsageError


class RecordedBatch:
    """Arguments and results pass through as they are."""

    def __init__(self, env: Any, recorder: Recorder) -> None:
        self.env, self._recorder = env, recorder

    def attach(self, **fields: Any) -> None:
        """Adds these fields, each with a row for each action, to the next step."""
        self._recorder.actions.attach(fields)

    def reset(self, *args: Any, **kwargs: Any) -> Any:
        return self._recorder.reset(self.env.reset, args, kwargs)

    def step(self, actions: Any, *args: Any, **kwargs: Any) -> Any:
        return self._recorder.receive(self._recorder.send(self.env.step, actions, *args, **kwargs))

    def step_async(self, actions: Any) -> None:
        self._recorder.send(self._inner("step_async"), actions)

    def step_wait(self, *args: Any, **kwargs: Any) -> Any:
        return self._recorder.wait(self._inner("step_wait"), *args, **kwargs)

    def async_reset(self) -> None:
        self._recorder.reset(self._inner("async_reset"), (), {})

    def send(self, actions: Any, *args: Any, **kwargs: Any) -> None:
        self._recorder.send(self._inner("send"), actions, *args, **kwargs)

    def recv(self) -> Any:
        return self._recorder.wait(self._inner("recv"))

    def close(self, **kwargs: Any) -> None:
        self._recorder.cut_all()
        if hasattr(self.env, "close"):
            self.env.close(**kwargs)

    def __len__(self) -> int:
        return traits.count_of(self.env)

    def __enter__(self) -> Any:
        return self

    def __exit__(self, *_: object) -> Any:
        self.close()

    def __getattr__(self, name: str) -> Any:
        holders = [] if name.startswith("_") or name == "env" else layers.all_of(self.env)
        for layer in holders:
            if not hasattr(layer, name):
                continue
            if callable(value := getattr(layer, name)) and name.startswith(("reset", "step", "xla")):
                raise AttributeError(f"`{name}` would move the envs without being recorded. Use `reset` and `step`.")
            return value
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def _inner(self, name: str) -> Any:
        if not hasattr(self.env, name):
            raise UsageError(f"{type(self.env).__name__} has no `{name}`. Use `reset` and `step`.")
        return getattr(self.env, name)


class RecordedVectorEnv(RecordedBatch, gymnasium.vector.VectorWrapper):
    def __init__(self, env: Any, recorder: Recorder) -> None:
        gymnasium.vector.VectorWrapper.__init__(self, env)
        super().__init__(env, recorder)


class RecordedSimulator(RecordedBatch, gymnasium.Wrapper[Any, Any, Any, Any]):  # type: ignore[misc]
    def __init__(self, env: Any, recorder: Recorder) -> None:
        gymnasium.Wrapper.__init__(self, env)
        super().__init__(env, recorder)


def wrap(env: Any, recorder: Recorder) -> Any:
    if isinstance(env, gymnasium.vector.VectorEnv):
        return RecordedVectorEnv(env, recorder)
    if isinstance(env, gymnasium.Env):
        return RecordedSimulator(env, recorder)
    return RecordedBatch(env, recorder)
