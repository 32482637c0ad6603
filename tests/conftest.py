import pytest
from support.live import live_store  # noqa: F401
from support.ray import local_ray  # noqa: F401

import stepwell

# With this little RAM nothing is mapped, so every byte goes through pread and pwrite.
READ_PATHS = {"mapped": "256MB", "pread": "6MB"}


@pytest.fixture(params=READ_PATHS.values(), ids=READ_PATHS)
def ram(request):
    return request.param


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def store(path):
    with stepwell.open(path, ram="64MB", seed=0) as opened:
        yield opened
