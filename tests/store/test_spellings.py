"""Text, lists and flat names are added without Python's converter, and give just what it would."""

import gc
import sys
from types import MappingProxyType

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from support.machines import seeded
from support.steps import assert_same

import stepwell
from stepwell import Field
from stepwell._tables import table_handle

FIELDS = {
    "text": Field((), str),
    "blob": Field((), bytes),
    "goal": Field((2, 2), "float32"),
    "boxes": Field((None, 2), "int16"),
    "info/lives": Field((), "int64"),
    "info/arm/open": Field((), bool),
}
STEP = {
    "text": "größer 🙂",
    "blob": b"\0\xff",
    "goal": [[0.5, 1], (np.float32(2), True)],
    "boxes": [[1, -2], np.int16([3, 4])],
    "info/lives": 3,
    "info": {"arm/open": True},
}
STORED = {
    "goal": np.float32([[0.5, 1], [2, 1]]),
    "boxes": np.int16([[1, -2], [3, 4]]),
}


@pytest.fixture
def table(store):
    table = store.table("replay", fields=FIELDS)
    table.add(STEP)
    return table


def test_ordinary_spellings_need_no_converter(table, monkeypatch):
    for name in ("add_one", "add_rows"):
        monkeypatch.setattr(table_handle, name, lambda *_: pytest.fail("the step went the long way"))
    table.add(STEP | {"extras": {}})
    rows = {name: [value] * 2 for name, value in STEP.items()} | {"info": {"arm": {"open": (True, True)}}}
    table.extend(rows)
    table.add_batch(rows)

    batch = table.get(range(6))
    assert (list(batch["text"]), list(batch["blob"])) == ([STEP["text"]] * 6, [STEP["blob"]] * 6)
    for name, value in STORED.items():
        assert_same({name: np.stack(batch[name])}, {name: np.stack([value] * 6)})
    assert (batch["info"]["lives"].tolist(), batch["info"]["arm"]["open"].tolist()) == ([3] * 6, [True] * 6)


def test_a_field_spelled_twice_does_not_stand_in_for_a_missing_one(table):
    with pytest.raises(stepwell.FieldError, match="'info/lives' is given twice"):
        table.add(STEP | {"info": {"lives": 4}})
    assert len(table) == 1


def test_nothing_of_the_input_is_kept(table):
    text, row = "é" * 100 + str(len(table)), [0.5, 1.5]
    goal = [row, row]
    before = [sys.getrefcount(each) for each in (text, row, goal)], sys.getsizeof(text)
    id = table.add(STEP | {"text": text, "goal": goal})
    gc.collect()
    assert ([sys.getrefcount(each) for each in (text, row, goal)], sys.getsizeof(text)) == before
    row[0] = 9
    assert table.get(id)["goal"].tolist() == [[0.5, 1.5]] * 2


@pytest.mark.parametrize("size", [0, (256 << 10) - 100, 256 << 10, 1 << 20])
def test_text_on_both_sides_of_what_is_copied_natively(table, size):
    assert table.get([table.add(STEP | {"text": "x" * size})])["text"][0] == "x" * size


DTYPES = ["bool", "uint8", "int8", "int32", "int64", "uint64", "float16", "float32", "float64", "complex64"]
EDGES = [-1, 2, 127, 128, 256, 2**24 + 1, 2**31, 2**53 + 1, 2**63, 2**64, 1.0, -0.0, 3.2e38, 1e39, 1j]
STRAYS = [None, "1", b"1", [], {}, np.ma.masked, np.ma.masked_array([1, 0], [1, 0]), np.zeros((2, 2))]


@st.composite
def values(draw, shape, dtype):
    """Mostly what fits a field of this shape and dtype."""
    if draw(st.integers(0, 24)) == 7:
        return draw(st.sampled_from(STRAYS))
    if dtype in (str, bytes):
        texts = st.text(st.characters(exclude_categories=()), max_size=3)
        return draw(st.one_of(texts, texts.map(np.str_), st.binary(max_size=3), st.binary(max_size=3).map(bytearray)))
    if not shape:
        small = st.integers(0, 1)
        scalars = st.builds(lambda kind, number: np.dtype(kind).type(number), st.sampled_from([dtype, *DTYPES]), small)
        return draw(st.one_of(small, st.booleans(), scalars, st.floats(), st.sampled_from(EDGES)))
    length = draw(st.integers(0, 3)) if shape[0] is None else draw(st.sampled_from([shape[0]] * 9 + [shape[0] + 1]))
    form = draw(st.sampled_from([list, list, tuple, np.ndarray]))
    if form is np.ndarray:
        full = (length, *shape[1:])
        return np.arange(np.prod(full)).reshape(full).astype(dtype)[:: draw(st.sampled_from([1, -1]))]
    return form(draw(values(shape[1:], dtype)) for _ in range(length))


@st.composite
def fields_and_values(draw):
    dtype = draw(st.sampled_from([*DTYPES, str, bytes]))
    shape = () if dtype in (str, bytes) else draw(st.sampled_from([(), (2,), (0,), (0, 2), (2, 2), (None,), (None, 2)]))
    call = draw(st.sampled_from(["add", "extend"]))
    value = draw(values(shape, dtype) if call == "add" else st.lists(values(shape, dtype), max_size=3))
    return Field(shape, dtype), call, value


def outcome(table, call, step):
    try:
        ids = np.atleast_1d(getattr(table, call)(step))
    except stepwell.StepwellError as error:
        return type(error)
    return [value if isinstance(value, str | bytes) else value.tobytes() for value in table.get(ids)["x"]]


def test_any_value_gets_what_the_converter_would_give_it(store):
    @seeded(1500, 30_000, steps=1)
    @given(fields_and_values())
    @example((Field((2,), "uint64"), "add", [2**53 + 1, np.uint64(0)]))
    def check(case):
        field, call, value = case
        table = store.table(repr(field), fields={"x": field})
        if not len(table):
            is_text = field.dtype in (str, bytes)
            table.add({"x": field.dtype() if is_text else np.zeros([n or 0 for n in field.shape], field.dtype)})
        # Only a dict is read natively.
        assert outcome(table, call, {"x": value}) == outcome(table, call, MappingProxyType({"x": value}))

    check()
