"""Upgrades a store from format 1, at its first write. Its steps stay as they are, since format 2 reads them."""

import errno

from stepwell._engine.files import VERSION
from stepwell._engine.open_store import OpenStore
from stepwell._errors import FileError, warn


def upgrade(store: OpenStore) -> None:
    """Under the lock. Does nothing to a store of the current format.

    The header goes first, and keeps older releases from opening the store. The catalog's record then says that none
    had it open. After a kill between the two, the next write does both again.
    """
    if store.catalog.settings.features is not None:
        return
    path = store.files.path
    if store.session.has_older_users():
        raise FileError(
            f"store {path!r} has format 1, and an older release of Stepwell has it open. Writing to it here would "
            f"upgrade it to format {VERSION}, which that process can't read. Close it there first, or write to a "
            "snapshot.",
            errno.EBUSY,
        )
    warn(
        f"store {path!r} is being upgraded from format 1 to format {VERSION}, in place. It keeps all its steps, "
        "but older releases of Stepwell can't open it any more."
    )
    store.files.raise_version()
    store.journal.commit(["store", {"features": []}], sync=True, urgent=True)
