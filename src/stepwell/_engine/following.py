"""How a read-only store keeps up, without writing to any file. All under the lock.

It follows the heads file while that belongs to a writer on this host, live or killed. Otherwise it has heads of its
own, and after a crash it recovers in its own memory. It decides again whenever a writer has changed the catalog.
"""

from stepwell._engine import hosts, recovery
from stepwell._engine.journal import Word, heads_size
from stepwell._engine.open_store import OpenStore
from stepwell._engine.recovery import Tables
from stepwell._errors import damaged


class Follower:
    def __init__(self, store: OpenStore) -> None:
        self._files, self._session = store.files, store.session
        self.catalog_awaits_renewal = False  # the next writer will write all of its records anew
        self._follows_heads = False
        self._changes = hosts.last_changes(store.files)
        self._was_changed_elsewhere: bool | None = None

    def refresh(self, store: OpenStore, tables: Tables) -> bool:
        """Returns whether it has started over, so that what was worked out about the steps is stale."""
        if self._follows_heads and recovery.heads_are_ours(store):
            store.journal.refresh()
            return False
        self._follows_heads = False
        self._start_over(store, tables)
        return True

    def was_changed_elsewhere(self) -> bool:
        """Where locks are local to a host, only the files' times tell that a writer is at work."""
        files = self._files
        if self._session.get(Word.BOOT) in (0, hosts.identity(files)[0]):
            return False
        if self._was_changed_elsewhere is None:
            self._was_changed_elsewhere = hosts.last_changes(files) != self._changes or (
                hosts.changed_lately(files) and hosts.keep_changing(files)
            )
        return self._was_changed_elsewhere or hosts.last_changes(files) != self._changes

    def _start_over(self, store: OpenStore, tables: Tables) -> None:
        """The session counts as caught up only at the end, so that an interrupt leaves all this to be done again."""
        session, journal, files = self._session, store.journal, self._files
        word, ours, has_writer = session.get(Word.JOURNAL), recovery.heads_are_ours(store), not session.alone()
        session.follow_heads(False)
        if not journal.load_newest(up_to=word if ours and has_writer else None):
            raise damaged(files.path, "its catalog has lost its newest records")
        journal.tell_tables(None)
        store.check_length()
        dirty = store.catalog.settings.dirty
        in_step = ours and word == journal.at.word and files.size(files.heads) >= heads_size(store.catalog.id_count)
        session.follow_heads(in_step)
        follows = in_step and (has_writer or (dirty and recovery.heads_survived(store, tables)))
        if not follows:
            session.follow_heads(False)
            if dirty:
                for table_id, values in recovery.recover(store, tables).items():
                    store.catalog.entries[table_id].set(values)
                journal.tell_tables(None)
            else:
                recovery.restore_flushed(store)
        journal.mark_caught_up(word)
        self._follows_heads, self.catalog_awaits_renewal = follows, not follows and (dirty or not in_step)
