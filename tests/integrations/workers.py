"""What runs in other processes. It is a module of its own so that a spawned one can import it."""

import multiprocessing

import stepwell


def _add(ring, go, results):
    go.wait()
    try:
        ring.writable.add({"x": 1})
        results.send(ring.added)
    except stepwell.StepwellError as error:
        results.send(str(error))


def add_in_worker(method, rings):
    """Takes the ring out of its list, so that the worker's may be the last reference to it."""
    context = multiprocessing.get_context(method)
    go, (ours, theirs) = context.Event(), context.Pipe()
    worker = context.Process(target=_add, args=(rings.pop(), go, theirs))
    worker.start()
    theirs.close()
    go.set()
    result = ours.recv()
    worker.join()
    return result


def explore(buffer, worker, count):
    """Each field of a step tells which step it is."""
    for n in range(1_000 * worker, 1_000 * worker + count):
        buffer.add(obs=[n] * 100, number=n)


def set_priorities(buffer, indexes, priorities):
    buffer.update_priorities(indexes, priorities)
