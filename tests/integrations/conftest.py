import pytest


@pytest.fixture(autouse=True)
def no_budgets_from_outside(monkeypatch):
    monkeypatch.delenv("STEPWELL_RAM", raising=False)
    monkeypatch.delenv("STEPWELL_DISK", raising=False)
