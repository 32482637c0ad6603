from collections import Counter

from scenarios.running import run, summary


def test_each_trains_journey_is_an_episode_of_its_own():
    result = summary(run("flatland_trains.py", "--envs", 2, "--trains", 3, "--rounds", 2))
    journeys = result["journeys"]
    assert all(len(journey["trains"]) == 1 and journey["joined"] for journey in journeys)
    assert Counter(tuple(journey["trains"][0]) for journey in journeys) == {
        (e, a): 2 for e in (0, 1) for a in (0, 1, 2)
    }
    assert 0 < result["arrivals"] == sum(journey["arrived"] for journey in journeys) < len(journeys)
    assert len({journey["steps"] for journey in journeys}) > 4
