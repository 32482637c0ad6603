"""Keeps the buffers' writers in step with the ring. A writer owns a cursor, and the ring appends only at its own."""

from collections.abc import Container, Iterable
from typing import Any

import numpy as np
import torch
from torchrl.data.replay_buffers.samplers import ConsumingSampler, SliceSampler
from torchrl.data.replay_buffers.writers import RoundRobinWriter, TensorDictMaxValueWriter

from stepwell._errors import warn
from stepwell._slots.ring import Ring
from stepwell.integrations._refusals import Unsupported
from stepwell.integrations.torchrl import _shape


def meet(buffer: Any, ring: Ring) -> None:
    """For a buffer that has just been put together. A new one takes up the steps that the ring already has."""
    writer = getattr(buffer, "_writer", None)
    for part in (writer, getattr(buffer, "_sampler", None)):
        if isinstance(part, TensorDictMaxValueWriter | ConsumingSampler):
            raise Unsupported(f"Storage is for round-robin writes, and {type(part).__name__} picks its own slots.")
    if isinstance(writer, RoundRobinWriter) and ring.added and not writer._write_count:
        writer._cursor, writer._write_count = _shape.next_row(ring), ring.added // ring.notes["width"]
        buffer.mark_update(torch.ones(_shape.filled(ring), dtype=torch.bool).nonzero().squeeze(1))
        if isinstance(getattr(buffer, "_sampler", None), SliceSampler) and not _ends_with_done(ring):
            warn(
                f"{ring.handle.where} stops in mid-episode, and a slice sampler will join that episode with the next "
                "that is added. Set ('next', 'done') on each env's newest step, and use new trajectory ids."
            )


def _ends_with_done(ring: Ring) -> bool:
    newest = np.array(ring.table.ids[-ring.notes["width"] :])
    flags = [name for name in ring.table.fields if name.startswith("next_") and name.endswith("/done")]
    return bool(flags) and all(values.all() for values in ring.get(newest, flags).values())


def rewind(buffers: Iterable[Any], ring: Ring, stops: Container[int], count: int) -> None:
    """After a refused write of `count` rows: the writer had already moved on, to one of `stops`."""
    for writer in (getattr(buffer, "_writer", None) for buffer in buffers):
        if isinstance(writer, RoundRobinWriter) and writer._cursor in stops and writer._write_count >= count:
            writer._cursor, writer._write_count = _shape.next_row(ring), writer._write_count - count
