import itertools

import pytest
from helpers import SeededStream
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture
def seeded_noise(monkeypatch):
    """Statistical tests draw from a seeded stream, so that they never fail by chance."""
    seeds = itertools.count()
    monkeypatch.setattr("hushtab.kernel.noise.draws.Stream", lambda: SeededStream(next(seeds)))
