"""Settings for Hypothesis's state machines."""

from hypothesis import HealthCheck, settings

from support import STRESS


def seeded(short, long, steps):
    """`short` and `long` count the examples of `make test` and of `make stress`."""
    return settings(
        max_examples=long if STRESS else short,
        stateful_step_count=steps,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
