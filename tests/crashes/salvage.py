"""What must hold of a damaged store: no wrong step is served, and a repair keeps every sound one."""

import contextlib
import io

import typer
from crashes import payloads
from crashes.payloads import TABLES

import stepwell
from stepwell._cli.check import check


def readable(table, tags=None):
    """The tags of the steps that can be read, by id. Each is whole, and is the one in `tags`."""

    def read(ids):
        try:
            batch = table.get(ids)
        except stepwell.StepwellError as error:
            assert "is damaged" in str(error) and isinstance(error, OSError), error
            return read(ids[: len(ids) // 2]) | read(ids[len(ids) // 2 :]) if len(ids) > 1 else {}
        payloads.verify(table.name, batch)
        return dict(zip(ids, batch["tag"].tolist(), strict=True))

    found = read(table.ids) if table.ids else {}
    assert tags is None or found.items() <= tags.items(), f"table {table.name!r} served a step under another's id"
    for _ in range(3):
        with contextlib.suppress(stepwell.StepwellError):
            payloads.verify_windows(table.name, table.sample_sequences(2, 3, burn_in=1))
        with contextlib.suppress(stepwell.StepwellError):
            payloads.verify(table.name, table.sample(2))
    return found


def command(path, repair):
    """Runs `stepwell check` in this process. Returns its exit code and its output."""
    with contextlib.redirect_stdout(io.StringIO()) as output:
        try:
            check(path, repair)
        except typer.Exit as end:
            return end.exit_code, output.getvalue()


def repair(path, sound):
    """`sound` has the tags that could be read, for some tables."""
    code, output = command(path, repair=True)
    assert code == 1 and "The store was repaired" in output, output
    kept = {}
    with stepwell.open(path, ram="6MB") as store:
        assert not (problems := store.check()), (problems, output)
        for name in TABLES.keys() & store.tables.keys():
            table = store.tables[name]
            kept[name] = list(readable(table).values())
            assert len(kept[name]) == len(set(kept[name])) == len(table) == sum(map(len, table.episodes())), output
            lost = set(sound.get(name, ())) - set(kept[name])
            assert not lost or f"table {name!r}: the disk budget evicted {len(lost):,} sound" in output, (lost, output)
        for name in kept:
            payloads.verify(name, store.tables[name].get([store.tables[name].add(payloads.step(name, 7))]))
