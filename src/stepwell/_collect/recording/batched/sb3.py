"""What `record` returns for a Stable-Baselines3 `VecEnv`: another one, which its algorithms take."""

from typing import Any

from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper

from stepwell._collect.recording import layers
from stepwell._collect.recording.batched.recorder import Recorder
from stepwell._errors import UsageError


class RecordedVecEnv(VecEnvWrapper):
    def __init__(self, venv: VecEnv, recorder: Recorder) -> None:
        # SuperSuit's adapter drops the truncations, and Isaac Lab's gives the next episode's `obs` as the final one.
        for layer in layers.all_of(venv):
            if not isinstance(layer, VecEnv):
                name = type(layer).__name__
                raise UsageError(f"this VecEnv adapts a {name}, and may hide how episodes end. Record that env first.")
        super().__init__(venv)
        self._recorder = recorder

    def attach(self, **fields: Any) -> None:
        """Adds these fields, each with a row for each env, to the next step."""
        self._recorder.actions.attach(fields)

    def reset(self) -> Any:
        return self._recorder.reset(self.venv.reset, (), {})

    def step_async(self, actions: Any) -> None:
        self._recorder.send(self.venv.step_async, actions)

    def step_wait(self) -> Any:
        return self._recorder.wait(self.venv.step_wait)

    def close(self) -> None:
        self._recorder.cut_all()
        self.venv.close()
