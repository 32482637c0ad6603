"""Looks over all the parts of a source, for the fields that hold them all."""

import dataclasses
from collections.abc import Callable, Iterator

import numpy as np

from stepwell._errors import FieldError
from stepwell._exchange.layout.filler import Filler
from stepwell._exchange.layout.parts import Part
from stepwell._exchange.layout.plan import Plan, Take, make_plan
from stepwell._exchange.layout.reading import PlanReader
from stepwell._exchange.source import Account, Piece, Request, Source
from stepwell._schema.field import MAX_STEP_BYTES, Field, is_ragged, is_text

Parts = Callable[[], Iterator[Part]]


def survey(parts: Parts, request: Request) -> Source:
    """Rows count as filler only if they do in every episode. In some, they are a first action of 0."""
    attempt = Account()
    found = _Survey(parts, dataclasses.replace(request, account=attempt), may_have_filler=request.episodes != "flat")
    if found.is_mixed:
        found = _Survey(parts, request, may_have_filler=False)
    else:
        request.account.take_from(attempt)
    if not found.steps:
        unread = "".join(f". {key!r} {reason}" for key, reason in list(request.account.left_out.items())[:8])
        advice = ", which Stepwell never loads. Save arrays of numbers or text" if "pickled" in unread else ""
        raise ValueError(f"it holds no steps{unread}{advice}")
    if found.filler:
        request.account.note(found.filler.value)

    def pieces(at_once: int) -> Iterator[Piece]:
        reader = PlanReader(request.account, at_once)
        quiet = dataclasses.replace(request, account=Account())
        plans = (_plan_of(part, quiet, found.filler is not None) for part in parts())
        for plan in [found.flat_plan] if found.flat_plan else plans:
            yield from reader.read(plan)

    return Source(found.fields, found.steps, pieces, ragged_bytes=found.ragged_bytes, has_own_episodes=False)


def _plan_of(part: Part, request: Request, may_have_filler: bool) -> Plan:
    try:
        return make_plan(part, request, may_have_filler=may_have_filler)
    except ValueError as fault:
        if part.name and type(fault) is ValueError:
            raise ValueError(f"in {part.name}: {fault}") from None
        raise


class _Survey:
    def __init__(self, parts: Parts, request: Request, *, may_have_filler: bool) -> None:
        self.fields: dict[str, Field] = {}
        self.steps = self.ragged_bytes = 0
        self.filler: Filler | None = None
        self.is_mixed = False
        # A flat file's plan may have taken a reading of all its observations. Those of episodes are made again.
        self.flat_plan: Plan | None = None
        for part in parts():
            plan = _plan_of(part, request, may_have_filler)
            if not plan.runs.lengths.all() or not len(plan.runs.lengths):
                request.account.note("Episodes with no steps are left out.")
            if not plan.runs.lengths.any() or not plan.takes:
                continue
            self.is_mixed = bool(self.steps) and plan.filler is not self.filler
            if self.is_mixed:
                return
            self._add(plan)
            self.flat_plan = None if part.name else plan
            request.require_room(self.steps)

    def _add(self, plan: Plan) -> None:
        fields, where = {take.name: _field_of(take) for take in plan.takes}, f"in {plan.part.name}"
        if self.steps and fields.keys().isdisjoint(self.fields):
            raise ValueError(f"{plan.part.name} has none of the arrays of those before it. Move out what is no episode")
        if self.steps and (odd := sorted(fields.keys() ^ self.fields.keys(), key=lambda name: (len(name), name))):
            infos = ", or all infos with --no-infos" if odd[0].startswith("info") else ""
            raise ValueError(f"{where}: {odd[0]!r} isn't in every episode. Leave it out with --skip{infos}")
        self.fields = {
            name: _widened(self.fields.get(name, field), field, name, where) for name, field in fields.items()
        }
        ragged = (take.column.row_bytes for take in plan.takes if is_ragged(self.fields[take.name]))
        self.ragged_bytes = max(self.ragged_bytes, sum(ragged))
        self.steps, self.filler = self.steps + int(plan.runs.lengths.sum()), plan.filler


def _field_of(take: Take) -> Field:
    try:
        if take.column.dtype.itemsize > MAX_STEP_BYTES:
            raise FieldError(f"{take.column.dtype} is past the limit of {MAX_STEP_BYTES >> 20} MiB a step.")
        return Field(take.column.shape[1:], take.column.dtype)
    except FieldError as error:
        raise ValueError(f"{take.key!r}: {error} `--skip {take.key}` leaves it out") from None


def _widened(field: Field, other: Field, name: str, where: str) -> Field:
    """A reward may be 0 in one episode and 0.9 in the next, and a simulator's state longer in another scene."""
    if field == other:
        return field
    if is_text(field) or is_text(other) or field.shape[1:] != other.shape[1:] or len(field.shape) != len(other.shape):
        raise ValueError(f"{where}: {name!r} is a {other}, but was a {field} before. Leave it out with --skip")
    shape = field.shape if field.shape == other.shape else (None, *field.shape[1:])
    return Field(shape, np.promote_types(field.dtype, other.dtype))
