import collections
import gc
import itertools
import threading

import pytest
import torch
from support.steps import numbered

import stepwell
from stepwell import Loader


def test_it_draws_ahead_in_order_and_no_further_than_prefetch():
    counter, drawn = itertools.count(), threading.Semaphore(0)
    with Loader(lambda: drawn.release() or next(counter), prefetch=3) as loader:
        assert list(itertools.islice(loader, 5)) == [0, 1, 2, 3, 4]
        assert all(drawn.acquire(timeout=60) for _ in range(8))
    assert next(counter) == 8
    assert list(loader) == []


def test_an_error_surfaces_at_next_and_the_loader_goes_on(store):
    table = store.table("replay")
    with Loader(lambda: table.sample(4), device="cpu") as loader:
        with pytest.raises(stepwell.NotEnoughData):
            next(loader)
        table.extend(numbered(10))
        batch = next(loader)
    assert torch.equal(batch["obs"].long(), torch.from_numpy(batch.ids))
    assert isinstance(batch.discount, torch.Tensor)


def test_the_arrays_of_a_named_tuple_go_to_the_device():
    samples = collections.namedtuple("Samples", "obs note")
    with Loader(lambda: samples(numbered(3)["obs"], "text"), device="cpu") as loader:
        drawn = next(loader)
    assert isinstance(drawn.obs, torch.Tensor) and drawn.note == "text"


def test_batches_stay_right_while_the_ring_turns(store):
    table = store.table("replay", capacity=64, alpha=1)
    table.extend(numbered(64))
    with Loader(lambda: table.sample(100)) as loader:
        for start in range(64, 20_000, 50):
            table.extend(numbered(start, start + 50))
            batch = next(loader)
            table.set_priorities(batch, batch.ids + 1)
            assert (batch["obs"] == batch.ids).all()


def test_a_dropped_loader_ends_its_thread():
    loader = Loader(threading.current_thread)
    thread = next(loader)
    assert thread is not threading.current_thread() and thread.is_alive()
    del loader
    thread.join(timeout=60)
    assert not thread.is_alive()


def test_a_loader_whose_draw_refers_to_its_owner_goes_with_it():
    class Agent:
        def __init__(self):
            self.loader = Loader(lambda: (self, threading.current_thread())[1])

    thread = next(Agent().loader)
    for _ in range(600):
        gc.collect()
        thread.join(timeout=0.1)
        if not thread.is_alive():
            return
    pytest.fail("its thread still runs")


@pytest.mark.parametrize(
    ("words", "draw", "options"),
    [("expected a function", {}, {}), ("prefetch", int, {"prefetch": 0}), ("device", int, {"device": "abacus"})],
)
def test_bad_arguments_are_refused(words, draw, options):
    with pytest.raises(stepwell.StepwellError, match=words):
        Loader(draw, **options)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_cuda_batches_are_right_on_any_stream_and_leave_a_capture_alone(store):
    table = store.table("replay")
    table.extend({"x": torch.arange(1000)[:, None].expand(-1, 4096)})
    stream, graph, sums = torch.cuda.Stream(), torch.cuda.CUDAGraph(), []
    with Loader(lambda: table.sample(512), prefetch=8, device="cuda") as loader, torch.cuda.stream(stream):
        busy = torch.ones(4096, 4096, device="cuda")
        for _ in range(50):
            batch = next(loader)
            # The stream falls behind, so each batch is freed before it is read.
            busy @ busy
            sums.append((batch["x"].sum(1), batch.ids))
        stream.synchronize()
        next(loader)
        with torch.cuda.graph(graph):
            doubled = busy * 2
        graph.replay()
        torch.cuda.synchronize()
    assert all(total.tolist() == (4096 * ids).tolist() for total, ids in sums) and doubled.mean() == 2
