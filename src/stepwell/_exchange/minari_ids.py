"""Where Minari keeps a local data set."""

from pathlib import Path

from stepwell._errors import UsageError
from stepwell._exchange.extras import needing

PREFIX = "minari:"


def folder_of(dataset_id: str) -> Path:
    with needing("minari"):
        from minari.dataset.minari_dataset import parse_dataset_id
        from minari.storage.datasets_root_dir import get_dataset_path
    try:
        parse_dataset_id(dataset_id)
    except (ValueError, TypeError):
        raise UsageError(f"expected a Minari id such as 'pong/random-v0', got {dataset_id!r:.80}.") from None
    return Path(get_dataset_path(dataset_id))
