"""Adds a batch of steps to the table, each to its env's stream."""

import uuid

import numpy as np

from stepwell._collect.recording import steps
from stepwell._collect.recording.batched import rows
from stepwell._collect.recording.batched.infos import StepInfos
from stepwell._collect.recording.sink import Sink
from stepwell._schema.arguments import OwnStream
from stepwell._schema.convert import Array


class Writer:
    def __init__(self, table: Sink, recipe: steps.Recipe, count: int) -> None:
        self._table, self._recipe, name = table, recipe, uuid.uuid4().hex
        self._streams = np.array([OwnStream(f"{name}{index}") for index in range(count)], object)

    def add(self, batch: steps.Step, ids: Array, real: Array, infos: StepInfos) -> None:
        """Row i is from env `ids[i]`, and only the `real` ones are stored."""
        if not rows.any_true(real):
            return
        in_one_call = rows.are_arrays(batch) and not self._recipe.has_transform
        if not in_one_call or (columns := infos.columns(self._recipe.info_keys, real)) is None:
            return self._add_each(batch, ids, real, infos)
        field = self._table.fields.get("reward")
        if field is None or field.dtype == np.float32:
            columns["reward"] = batch["reward"].astype(np.float32, copy=False)
        self._table.add_batch(batch | columns, streams=self._streams[ids].tolist(), mask=real)

    def cut(self, ids: Array) -> None:
        steps.cut_quietly(self._table, self._streams[ids])

    def _add_each(self, batch: steps.Step, ids: Array, real: Array, infos: StepInfos) -> None:
        finished, ended = {}, batch["terminated"] | batch["truncated"]
        for row in np.flatnonzero(real).tolist():
            step = rows.one(batch, row)
            step |= steps.transition(*(step[name] for name in steps.RECORDED))
            finished[row] = self._recipe.finish(step, infos.of_row(row, self._recipe.info_keys), f"env {ids[row]}")
        for row, kept in finished.items():
            steps.add(self._table, self._streams[ids[row]], kept, ended[row])
