import pytest


@pytest.fixture(autouse=True)
def no_budgets_from_outside(monkeypatch):
    monkeypatch.delenv("STEPWELL_RAM", raising=False)
    monkeypatch.delenv("STEPWELL_DISK", raising=False)


@pytest.fixture
def one_torch_thread():
    """Toy networks gain nothing from more, and on a loaded machine the threads wait for each other."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
