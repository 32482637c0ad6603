"""The commands' progress bar."""

import contextlib
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import Progress


@contextlib.contextmanager
def progress_bar(title: str) -> Iterator[Callable[[float], None]]:
    """Gives a function that takes the share of the work that is done."""
    with Progress(console=Console(stderr=True)) as progress:
        task = progress.add_task(title, total=1)
        yield lambda share: progress.update(task, completed=share)
        progress.update(task, completed=1)
