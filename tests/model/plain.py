"""What a table should do, as a list of dicts with no cleverness."""

from dataclasses import dataclass

import numpy as np


@dataclass
class Step:
    id: int
    fields: dict
    episode: int
    t: int
    finished: bool
    priority: float
    before: "Step | None"
    after: "Step | None" = None
    final: bool = False  # its stream will never go on


class PlainTable:
    def __init__(self, capacity):
        self.capacity = capacity
        self.steps, self.newest = [], {}
        self.first = self.episode_count = 0
        self.top_priority = 0.0
        self.labels, self.deleted = {}, set()

    @property
    def live(self):
        return [step for step in self.steps[self.first :] if step.episode not in self.deleted]

    def is_readable(self, id):
        return id >= self.first and self.steps[id].episode not in self.deleted

    def label(self, episode, labels):
        merged = self.labels.get(episode, {}) | labels
        self.labels[episode] = {key: value for key, value in merged.items() if value is not None}

    def matching(self, labels):
        return [
            step for step in self.live if all(self.labels.get(step.episode, {}).get(k) == v for k, v in labels.items())
        ]

    def shift(self, step, by):
        return (self.onward(step, by + 1) if by >= 0 else [*self.burn_in(step, -by, False), step])[-1 if by >= 0 else 0]

    def add(self, fields, stream, priority=None):
        before = self.newest.get(stream)
        if before and not before.finished and before.episode in self.deleted:
            before = None
        if before and not before.finished:
            episode, t = before.episode, before.t + 1
        else:
            episode, t = self.episode_count, 0
            self.episode_count += 1
        priority = (self.top_priority or 1.0) if priority is None else priority
        self.top_priority = max(self.top_priority, priority)
        step = self.newest[stream] = Step(len(self.steps), fields, episode, t, False, priority, before)
        if before:
            before.after = step
        self.steps.append(step)
        self.discard(len(self.steps) - (self.capacity or len(self.steps)))
        if fields["terminated"] or fields["truncated"]:
            self.end_episode(stream)
        return step.id

    def end_episode(self, stream):
        if stream in self.newest:
            self.newest[stream].finished = True
            if not isinstance(stream, int):
                self.newest.pop(stream).final = True

    def cut(self, stream):
        if stream in self.newest:
            self.newest.pop(stream).final = True

    def cut_all(self):
        for stream in list(self.newest):
            self.cut(stream)

    def discard(self, before):
        self.first = max(self.first, min(before, len(self.steps)))

    def set_priority(self, id, priority):
        self.steps[id].priority = priority
        self.top_priority = max(self.top_priority, priority)

    def onward(self, step, length, across=False):
        steps = [step]
        while len(steps) < length and steps[-1].after and (across or not steps[-1].finished):
            if steps[-1].after.episode in self.deleted:
                break
            steps.append(steps[-1].after)
        return steps

    def burn_in(self, step, length, across):
        steps = []
        while len(steps) < length and step.before and self.is_readable(step.before.id) and (across or step.t):
            steps.insert(0, step := step.before)
        return steps

    def transition(self, step, n_step, gamma):
        """The fields and the discount."""
        steps = [step]
        for later in self.onward(step, n_step)[1:]:
            if not follows(steps[-1].fields, later.fields):
                break
            steps.append(later)
        last = steps[-1].fields
        fields = step.fields | {k: v for k, v in last.items() if k.startswith(("next_", "terminated", "truncated"))}
        fields["reward"] = np.float32(sum(gamma**k * float(one.fields["reward"]) for k, one in enumerate(steps)))
        return fields, 0.0 if last["terminated"] else gamma ** len(steps)

    def can_anchor(self, step, length, burn_in, stride, pad, across_episodes):
        tail = self.onward(step, length, across_episodes)
        ended = self.is_last_of_stream(tail[-1]) or (tail[-1].finished and not across_episodes)
        whole = len(tail) == length and len(self.burn_in(step, burn_in, across_episodes)) == burn_in
        return step.t % stride == 0 and (len(tail) == length or ended if pad else whole)

    def is_last_of_stream(self, step):
        return step.final or bool(step.after and step.after.episode in self.deleted)

    def window(self, step, length, burn_in=0, across=False):
        """None is padding."""
        head, tail = self.burn_in(step, burn_in, across), self.onward(step, length, across)
        return [None] * (burn_in - len(head)) + head + tail + [None] * (length - len(tail))

    def episodes(self):
        episodes = {}
        for step in self.live:
            episodes.setdefault(step.episode, []).append(step)
        return dict(sorted(episodes.items()))


def follows(earlier, later):
    return all(same(later[name[5:]], value) for name, value in earlier.items() if name.startswith("next_"))


def same(one, other):
    if isinstance(other, str | bytes):
        return type(one) is type(other) and one == other
    one, other = np.asarray(one), np.asarray(other)
    return (one.shape, one.dtype, one.tobytes()) == (other.shape, other.dtype, other.tobytes())
