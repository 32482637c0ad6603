"""The worker: it holds some envs, and answers one request at a time."""

import contextlib
import faulthandler
import multiprocessing
import pickle
import signal
import socket
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Collection, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode

from stepwell._collect.spaces import Path, Space
from stepwell._collect.workers import channel, pickling
from stepwell._collect.workers.block import Block
from stepwell._collect.workers.infos import Packer
from stepwell._collect.workers.memory import Gauge
from stepwell._collect.workers.notes import BEGAN, ENV, MEMORY, NO_ENV
from stepwell._collect.workers.settings import Settings
from stepwell._errors import UsageError
from stepwell._schema.convert import Array, to_numbers

SHOW_STACK = signal.SIGVTALRM
STEP = b""  # The common request, and the common reply, need no pickle.

# Each of a reply's "infos", "finals", "loose", "rewards" and "results" maps envs to values, and is left out if empty.
Reply = dict[str, Any]


def serve(link: socket.socket, notes: memoryview, notes_fd: int, block_fd: int, inherited: Any) -> None:
    multiprocessing.current_process().daemon = False  # A daemon's envs couldn't start processes.
    faulthandler.enable(notes_fd, all_threads=False)
    faulthandler.register(SHOW_STACK, notes_fd, all_threads=False)
    server = Server(notes, block_fd, inherited)
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            channel.send(link, server.answer(channel.receive(link)))
    for env in server.envs.values():
        with contextlib.suppress(Exception):
            env.close()


class Server:
    """Its public methods are the requests. Whether an env awaits its reset is read from the block's flags."""

    def __init__(self, notes: memoryview, block_fd: int, inherited: Any) -> None:
        self.envs: dict[int, gymnasium.Env[Any, Any]] = {}
        self._notes, self._block_fd, self._inherited = notes, block_fd, inherited
        self._gauge, self._packer = Gauge(), Packer(0)
        self._reply: Reply = {}
        self._rows = np.empty(0, int)
        self._worker_ram: int | None = None

    def answer(self, request: bytes | bytearray) -> bytes:
        self._reply, self._packer.pickles = {}, []
        try:
            name, *arguments = pickle.loads(request) if request else ("step", {}, ())
            getattr(self, name)(*arguments)
            if time.monotonic() >= self._gauge.due:
                self._weigh()
            if self._packer.pickles:
                self._reply["pickles"] = self._packer.pickles
            return pickling.dumps(self._reply, to_trainer=True) if self._reply else STEP
        except Exception as error:
            self._weigh()
            return pickle.dumps({"raised": (self._notes[ENV], _kind(error), _trace(error))})
        finally:
            # After a `sys.exit` the notes go on naming the env that called it.
            if sys.exc_info()[0] is None:
                self._notes[ENV] = NO_ENV

    def prepare(self, settings: Settings, argv: list[str], specs: Mapping[str, bytes]) -> None:
        self._settings, self._worker_ram, self._packer = settings, settings.worker_ram, Packer(settings.info_limit)
        sys.argv[:] = argv
        warnings.filterwarnings("ignore", ".*Overriding environment")
        for id, spec in specs.items():
            with contextlib.suppress(Exception):
                gymnasium.registry[id] = pickle.loads(spec)

    def share(self, observation_space: Space, action_space: Space) -> None:
        self._block = Block(self._block_fd, observation_space, action_space, self._settings.count, reserve=False)

    def make(self, recipes: Mapping[int, tuple[bytes | None, list[bytes]]]) -> None:
        """A recipe is the env's function, unless that was inherited, and the calls that set its attributes."""
        for index, (pickled, calls) in recipes.items():
            self._notes[ENV], self._notes[BEGAN] = index, 0
            make = self._inherited[index] if pickled is None else pickle.loads(pickled)
            self._begin(index)
            env = make()
            if not all(hasattr(env, name) for name in ("step", "metadata", "observation_space", "action_space")):
                raise UsageError(f"expected env_fns[{index}] to return a gymnasium.Env, got {type(env).__name__}.")
            self._hold(self.envs | {index: env})
            for call in calls:
                pickle.loads(call)(env)
            self._give(index, (env.observation_space, env.action_space, env.metadata, env.render_mode))
        self._weigh(search=True)

    def drop(self, indices: Collection[int]) -> None:
        """One env's failure to close doesn't keep the others open."""
        leaving = {index: self.envs[index] for index in indices if index in self.envs}
        self._hold({index: env for index, env in self.envs.items() if index not in leaving})
        for index, env in leaving.items():
            self._begin(index)
            try:
                env.close()
            except Exception as error:
                self._reply.setdefault("unclosed", {})[index] = _trace(error)

    def apply(self, calls: Mapping[int, bytes]) -> None:
        for index, call in calls.items():
            self._notes[ENV], self._notes[BEGAN] = index, 0
            function: Callable[[Any], Any] = pickle.loads(call)
            self._begin(index)
            self._give(index, function(self.envs[index]))

    def reset(self, requests: Mapping[int, bytes]) -> None:
        for index, request in requests.items():
            self._begin(index)
            self._observe(index, *self.envs[index].reset(**pickle.loads(request)))
        if self._worker_ram:
            self._weigh()

    def step(self, loose: dict[Path, Any], skipped: Collection[int]) -> None:
        block, mode = self._block, self._settings.mode
        rewards, terminations, truncations = block.rewards, block.terminated, block.truncated
        resting = (terminations | truncations).tolist() if mode is AutoresetMode.NEXT_STEP else None
        ended = False
        for (index, env), action in zip(self.envs.items(), block.actions.read(self._rows, loose), strict=True):
            if index in skipped:
                continue
            self._begin(index)
            if resting and resting[index]:
                rewards[index], terminations[index], truncations[index] = 0, False, False
                self._observe(index, *env.reset())
                continue
            observation, reward, terminated, truncated, info = env.step(action)
            try:
                rewards[index] = reward
            except (TypeError, ValueError):
                self._give_rewards(index, to_numbers(reward).astype(np.float64))
            terminations[index], truncations[index] = terminated, truncated
            if terminations[index] or truncations[index]:
                ended = True
                if mode is AutoresetMode.SAME_STEP:
                    final = pickling.dumps(observation, to_trainer=True), self._packer.pack(info, index)
                    self._reply.setdefault("finals", {})[index] = final
                    self._begin(index)
                    observation, info = env.reset()
            self._observe(index, observation, info)
        if ended and self._worker_ram:
            self._weigh()

    def _begin(self, index: int) -> None:
        self._notes[BEGAN], self._notes[ENV] = time.monotonic_ns(), index

    def _hold(self, envs: dict[int, gymnasium.Env[Any, Any]]) -> None:
        self.envs = dict(sorted(envs.items()))
        self._rows = np.array(list(self.envs), int)

    def _observe(self, index: int, observation: Any, info: Any) -> None:
        if loose := self._block.observations.write(index, observation):
            self._reply.setdefault("loose", {})[index] = pickling.dumps(loose, to_trainer=True)
        if info:
            self._reply.setdefault("infos", {})[index] = self._packer.pack(info, index)

    def _give_rewards(self, index: int, rewards: Array) -> None:
        """The block has room for one number, so a vector goes in the reply."""
        if rewards.size == 1:
            self._block.rewards[index] = rewards.item()
        else:
            self._reply.setdefault("rewards", {})[index] = rewards

    def _give(self, index: int, result: Any) -> None:
        self._reply.setdefault("results", {})[index] = pickling.dumps(result, to_trainer=True)

    def _weigh(self, search: bool = False) -> None:
        memory = self._notes[MEMORY] = self._gauge.read(search)
        if self._worker_ram and memory > self._worker_ram:
            self._reply["full"] = memory


def _kind(error: Exception) -> bytes:
    try:
        return pickling.dumps(type(error), to_trainer=True)
    except Exception:
        return pickle.dumps(Exception)


def _trace(error: Exception) -> str:
    """From the env's code down."""
    start = error.__traceback__
    while start and start.tb_next and start.tb_frame.f_code.co_filename == __file__:
        start = start.tb_next
    return "".join(traceback.format_exception(type(error), error, start)).rstrip()
