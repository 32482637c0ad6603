"""Episodes whose steps say where they belong."""

import numpy as np


def take(number, length=5):
    t = np.arange(length)
    return {"take": np.full(length, number), "obs": np.float32([t, -t]).T, "reward": np.ones(length, np.float32)}


def fill(table, count=20):
    """Every other take is a success, and their lengths differ."""
    for number in range(count):
        table.add_episode(take(number, 3 + number % 5), labels={"success": number % 2 == 0})
    return table


def described(table):
    return [(episode.read()["take"].tolist(), episode.finished, episode.labels) for episode in table.episodes()]


def retake(table, connection):
    table.extend(take(0))
    connection.send("added")
    connection.recv()
    table.extend(take(1))


def act(table, limiter):
    for _ in range(300):
        limiter.wait_to_add(timeout=60)
        table.add({"x": 0})
