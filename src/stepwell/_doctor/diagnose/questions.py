"""Decides what to ask each probe, and when. Questions grow rarer, so that a long run spends next to no time on them."""

from stepwell._doctor.diagnose.cases import LOAD_CHECK, TOPICS, Case
from stepwell._doctor.diagnose.findings import Finding, Strength
from stepwell._doctor.record.process import Process, Question
from stepwell._doctor.record.record import WARM_UP, Record

Explained = list[tuple[Case, Finding | None]]
WORTH_A_TRIM = 48e6
_AT_ONCE = 8
# For a question to be picked up, and then for its answer. A crowded machine is slow at both.
_PATIENCE, _PATIENCE_ONCE_TAKEN = 8.0, 60.0
# A load that lasts this long, or comes this near to a limit, is examined as a leak would be.
_LONG_LOAD, _NEAR = 300.0, 120.0


def is_silent(process: Process, record: Record) -> bool:
    """It has no probe, or a native call holds the GIL."""
    talk = process.talk
    if not record.has_probes or talk.question is None:
        return not record.has_probes or (process.died is not None and not talk.answers)
    patience = _PATIENCE_ONCE_TAKEN + 4 * talk.question.pause if talk.is_taken else _PATIENCE
    return record.now - talk.asked > patience


def for_probes(record: Record, explained: Explained, piles: dict[Process, list[Finding | None]]) -> dict[int, Question]:
    """`piles` has what is found so far of the files of each process that is suspected of piling them up."""
    living = record.living.values() if record.has_probes else []
    room = _AT_ONCE - sum(each.talk.question is not None and not is_silent(each, record) for each in living)
    questions: dict[int, Question] = {}
    for process in living:
        own = [(case, finding) for case, finding in explained if case.process is process and case.gauge in TOPICS]
        question = _question(process, own, piles.get(process), record.now)
        if question and (_replaces(question, process) if process.talk.question else len(questions) < room):
            questions[process.pid] = question
    return questions


def _question(process: Process, own: Explained, piles: list[Finding | None] | None, now: float) -> Question | None:
    if _needs_trim(process, own, now):
        return Question(["trim"]) if _is_due(process, "trim", False, now) else None
    # A burst would see nothing of what has come to rest. Copying that is over has left its cause in plain view.
    rising = [(case, finding) for case, finding in own if case.is_rising or (case.gauge == "copied" and not finding)]
    is_named: dict[str, bool] = {}
    for case, finding in rising:
        topic = TOPICS[case.gauge]
        is_named[topic] = is_named.get(topic, True) and finding is not None and finding.strength >= Strength.OWN_LINE
    if piles is not None:
        is_named["files"] = any(finding and finding.site for finding in piles)
        if any(finding and finding.resource == "disk" and not finding.site for finding in piles):
            is_named["disk"] = False
    due = [topic for topic, named in is_named.items() if _is_due(process, topic, named, now)]
    if not due:
        return None
    cases = [case for case, _ in rising if TOPICS[case.gauge] in due]
    tries = min(0 if is_named[topic] else process.talk.rounds.get(topic, 0) for topic in due)
    sizes = [case for case in cases if TOPICS[case.gauge] in ("memory", "gpu")]
    is_waiting = bool(cases) and all(case.trend.steps for case in cases) and len(sizes) == len(cases)
    is_patient = due != ["files"] and _is_overdue(process, own, now)
    return Question(
        [*due, "patiently"] if is_patient else due,
        seconds=float(min(1 + tries, 4)),
        rate=max((case.trend.rate for case in sizes), default=0.0),
        pause=max((case.trend.pause for case in cases), default=0.0),
        step=min(case.trend.step for case in cases) if is_waiting else 0.0,
    )


def _is_due(process: Process, topic: str, is_named: bool, now: float) -> bool:
    rounds, answered = process.talk.rounds.get(topic, 0), process.talk.answered.get(topic, -1e9)
    if answered == process.loaded:
        return now >= answered + LOAD_CHECK
    # The rest triples with each round. It starts at 90 seconds once the line is named, and at none before that.
    rest = 30 * 3.0 ** min(rounds, 5) if is_named and rounds else 3.0 ** min(rounds + 1, 8) - 3
    return now >= answered + rest


def _is_overdue(process: Process, own: Explained, now: float) -> bool:
    """Whether imports and loading are no longer an excuse."""
    loads = [(case, finding) for case, finding in own if finding and finding.kind == "loading"]
    if loads:
        return any(case.age > _LONG_LOAD or (finding.seconds_to_limit or _NEAR) < _NEAR for case, finding in loads)
    was_loading = any("holders" in each.facts and each.facts["work_begins"] for each in process.talk.answers[-1:])
    return was_loading or now - process.born > max(WARM_UP, _LONG_LOAD)


def _replaces(question: Question, process: Process) -> bool:
    """A long wait makes way for something new."""
    current = process.talk.question
    if current is None or not process.talk.is_taken or not (current.step or current.pause > 3):
        return False
    is_new = any(topic not in (*current.topics, *process.talk.rounds, "trim", "files") for topic in question.topics)
    has_begun = any(answer.asked == process.talk.asked for answer in process.talk.answers)
    is_steady = question.rate > 0 and not question.step and question.pause < current.pause / 4
    return is_new or (bool(current.step) and is_steady and not has_begun)


def _needs_trim(process: Process, own: Explained, now: float) -> bool:
    """Once for each level: when the allocator is seen to keep more and more, or memory has come to rest high."""
    level, series, tried = process.last.anon, process.series, process.talk.about("trim")[-1:]
    before = series["anon"][: series.times.searchsorted(tried[0].time) + 1][-1] if tried else 0
    if level < 1.5 * before + WORTH_A_TRIM or any(answer.facts.get("trimmed") for answer in tried):
        return False
    if any(case.trend.steps != 1 for case, _ in own):
        return any(finding and (finding.resource, finding.kind) == ("memory", "allocator") for _, finding in own)
    recent = series["anon"][series.times >= now - 3]
    return now - process.born > 3 and len(recent) > 0 and bool(recent.max() - recent.min() < level / 20)
