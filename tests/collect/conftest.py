import contextlib

import pytest

import stepwell


@pytest.fixture
def start():
    """Makes vector envs, and closes them. They fork, which is quickest; `context=None` is the default way."""
    with contextlib.ExitStack() as stack:
        yield lambda env_fns, **options: stack.enter_context(
            stepwell.VectorEnv(env_fns, **{"workers": 2, "context": "fork"} | options)
        )


@pytest.fixture
def table(store):
    return store.table("replay")
