"""`dumps` and `state_dict`. Both copy the table's encoded bytes, and neither holds a pickle."""

import errno
import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn

import torch
from torchrl.data.replay_buffers.checkpointers import StorageCheckpointerBase

from stepwell._errors import NotFound, UsageError, os_errors
from stepwell._pickles import pickled_as
from stepwell._schema import arguments
from stepwell._slots import saving
from stepwell._slots.ring import Ring
from stepwell._tables import encoded
from stepwell.integrations._refusals import Unsupported

_ADVICE = "To bring over another storage's steps, load them there and `extend` this buffer with them."


@pickled_as("TorchrlCheckpointer")
class Checkpointer(StorageCheckpointerBase):
    """A checkpoint is a store `<number>.stepwell` in the folder. It is whole before the one before it goes."""

    def dumps(self, storage: Any, path: Any) -> None:
        folder = Path(arguments.path(path))
        with os_errors("write", str(folder)):
            folder.mkdir(parents=True, exist_ok=True)
            older = _saved(folder)
            saving.save(storage._ring, folder / f"{int(older[-1].stem) + 1 if older else 0}.stepwell")  # noqa: SLF001
            for stale in (*older, *folder.glob(".*.stepwell.*.partial")):
                shutil.rmtree(stale)

    def loads(self, storage: Any, path: Any) -> None:
        if not (saved := _saved(Path(arguments.path(path)))):
            raise NotFound(f"{str(path)!r} has no checkpoint of a Stepwell storage. {_ADVICE}", errno.ENOENT)
        storage._adopt(saving.load(saved[-1], storage._ring.store))  # noqa: SLF001

    def register_save_hook(self, hook: Any) -> NoReturn:
        raise Unsupported("Storage takes no save or load hooks: its checkpoints copy the steps without decoding them.")

    register_load_hook = register_save_hook


def _saved(folder: Path) -> list[Path]:
    return sorted((path for path in folder.glob("*.stepwell") if path.stem.isdecimal()), key=lambda p: int(p.stem))


def to_state(ring: Ring) -> dict[str, Any]:
    """Text and tensors only, so that `torch.load` reads it with `weights_only`."""
    version, description, chunks, checksums = encoded.pack(ring.handle)
    tensors = []
    while chunks:
        tensors.append(torch.frombuffer(bytearray(chunks.pop()), dtype=torch.uint8))
    return {"stepwell": json.dumps([version, description, checksums]), "chunks": tensors[::-1]}


def from_state(state: Mapping[str, Any], beside: Ring) -> Ring:
    if "stepwell" not in state:
        raise UsageError(f"this isn't the state_dict of a Stepwell storage. {_ADVICE}")
    version, description, checksums = json.loads(state["stepwell"])
    chunks = [chunk.cpu().numpy().tobytes() for chunk in state["chunks"]]
    return Ring.unpack(encoded.Packed(version, description, chunks, checksums), beside.store)
