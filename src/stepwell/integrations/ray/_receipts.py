"""Which rows of each writer's latest message a shard has stored, whenever it was killed.

Before a message's rows are added, a *span* notes the table's next id. It ends where the next span begins, or at the
table's end. The table publishes whole steps in order, so the span says exactly how far the message got, and nothing
has to be written after the rows.
"""

import sqlite3

# The oldest spans are forgotten. A writer has one, and one more for each time that its message was cut short.
MAX_SPANS = 10_000

_SETUP = """
pragma locking_mode = exclusive;
pragma journal_mode = wal;
pragma synchronous = normal;
pragma wal_autocheckpoint = 256;
create table if not exists spans (key integer primary key autoincrement, writer text, number int, start int, stop int);
create index if not exists by_writer on spans (writer);
"""


class Receipts:
    """The file stays locked while it is open, so a shard has one process."""

    def __init__(self, path: str, patience: float) -> None:
        self._db = sqlite3.connect(path, timeout=patience, check_same_thread=False)
        self._db.executescript(_SETUP)

    def recover(self, next_id: int) -> None:
        """A power loss may have taken rows that a span names."""
        with self._db as db:
            db.execute(
                "update spans set start = min(start, :id), stop = min(coalesce(stop, :id), :id)", {"id": next_id}
            )

    def begin(self, writer: str, number: int, next_id: int) -> list[tuple[int, int]] | None:
        """Returns the ranges of ids that the message's first rows already have, or None if it is long done."""
        with self._db as db:
            db.execute("update spans set stop = ? where key = (select max(key) from spans)", (next_id,))
            spans = db.execute("select number, start, stop from spans where writer = ? order by key", (writer,))
            known = spans.fetchall()
            if known and known[-1][0] > number:
                return None
            db.execute("delete from spans where writer = ? and (number < ? or start = stop)", (writer, number))
            db.execute("insert into spans (writer, number, start) values (?, ?, ?)", (writer, number, next_id))
            if db.execute("select last_insert_rowid() % 256").fetchone() == (0,):
                oldest = "select key from spans order by key desc limit 1 offset ?"
                db.execute(f"delete from spans where key <= ({oldest})", (MAX_SPANS,))
        return [(start, stop) for its_number, start, stop in known if its_number == number]

    def close(self) -> None:
        self._db.close()
