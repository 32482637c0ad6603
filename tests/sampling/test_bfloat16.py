"""bfloat16 is a dtype like any other float."""

import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pytest
import torch
from ml_dtypes import bfloat16
from support.commands import command
from support.steps import assert_same

import stepwell
from stepwell import Field

EVERY_VALUE = np.arange(2**16, dtype=np.uint16).view(bfloat16)


def bits(value):
    return (value.view(torch.int16).numpy() if torch.is_tensor(value) else np.asarray(value)).tobytes()


@pytest.mark.parametrize("shape", [(), (8,), (16, 32)])
@pytest.mark.parametrize("source", ["numpy", "torch", "jax"])
def test_every_value_comes_back_in_each_framework(store, source, shape):
    values, table = EVERY_VALUE.reshape(-1, *shape), store.table("replay")
    tensor = torch.from_numpy(values.view(np.int16)).view(torch.bfloat16)
    given = {"numpy": values, "torch": tensor, "jax": jnp.asarray(values)}[source]
    table.add({"x": given[0]})
    table.add({"x": given[1]})
    table.extend({"x": given[2:]})
    assert table.fields["x"] == Field(shape, "bfloat16") == Field(shape, torch.bfloat16) == Field(shape, jnp.bfloat16)
    batch = table.get(table.ids)
    assert (batch["x"].dtype, batch.torch()["x"].dtype, batch.jax()["x"].dtype) == (bfloat16, torch.bfloat16, bfloat16)
    assert bits(batch["x"]) == bits(batch.torch()["x"]) == bits(batch.jax()["x"]) == values.tobytes()
    with stepwell.Loader(lambda: table.get([1]), device="cpu") as loader:
        assert bits(next(loader)["x"]) == values[1].tobytes()


def test_floats_round_to_it_and_nothing_else_does(store):
    table = store.table("replay", fields={"x": Field((), "bfloat16"), "wide": Field((), "float32")})
    table.add({"x": 1.001, "wide": torch.tensor(1.5).bfloat16()})
    table.add({"x": 256, "wide": bfloat16(3)})
    for wrong in (257, 1e39, np.uint16(16257), np.array(1).astype("V2")):
        with pytest.raises(ValueError, match="expected bfloat16"):
            table.add({"x": wrong, "wide": 0})
    assert_same(table.get(table.ids), {"x": np.array([1, 256], bfloat16), "wide": np.float32([1.5, 3])})


def test_it_serves_as_reward_priority_and_state_but_not_as_a_large_id(store):
    table = store.table("replay", alpha=1, fields={"state": Field(2, "bfloat16", mutable=True)})
    ones = torch.ones(300, 2, dtype=torch.bfloat16)
    table.extend({"reward": ones[:, 0] * 1.5, "state": ones}, priorities=torch.arange(300).eq(0).bfloat16())
    table.update([0], {"state": ones[:1] * 7})
    assert_same(
        table.sample(1, n_step=3, gamma=1), {"reward": np.array([4.5], bfloat16), "state": np.full((1, 2), 7, bfloat16)}
    )
    with pytest.raises(ValueError, match="may have rounded"):
        table.get(torch.tensor([257]).bfloat16())


def test_it_goes_through_an_export_a_page_and_a_process_that_never_imported_it(path, tmp_path):
    steps = {"obs": EVERY_VALUE.reshape(64, 32, 32), "reward": EVERY_VALUE[16256:16320]}
    ragged = [EVERY_VALUE[:count] for count in range(64)]
    with stepwell.open(path) as store:
        store.table("replay", fields={"ragged": Field((None,), bfloat16)}).extend(steps | {"ragged": ragged})
    subprocess.run([sys.executable, "-m", "stepwell", "export", path, tmp_path / "steps.npz"], check=True)
    command("import", tmp_path / "steps.npz", tmp_path / "copy")
    command("view", path, "-o", tmp_path / "page.html")
    with stepwell.open(tmp_path / "copy") as store:
        assert_same(batch := store.tables["replay"].get(range(64)), steps)
        assert list(map(bits, batch["ragged"])) == list(map(bits, ragged))


@pytest.mark.parametrize("dtypes", [(bfloat16, np.float32), (np.float32, bfloat16), (bfloat16, np.float16)])
def test_a_mixture_takes_it_for_a_float_of_another_width(store, dtypes):
    tables = [store.table(str(number)) for number in range(2)]
    for table, dtype, value in zip(tables, dtypes, (1.5, -2.5), strict=True):
        table.add({"reward": np.array(value, dtype)})
    for n_step in 1, 2:
        batch = stepwell.Mixture(tables, exact=True).sample(4, n_step=n_step)
        assert_same(batch, {"reward": np.array([1.5, -2.5], dtypes[0])[batch.source]})
