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

STATISTICAL_FOLDERS = ("api", "audit", "estimation", "mechanisms", "planning", "recipes")


@pytest.fixture
def seeded_noise(monkeypatch):
    """Statistical tests draw from a seeded stream, so that they never fail by chance."""
    seeds = itertools.count()
    monkeypatch.setattr("hushtab.kernel.noise.draws.Stream", lambda: SeededStream(next(seeds)))


@pytest.fixture(autouse=True)
def seeded_if_statistical(request):
    """Seed the slow tests in the folders that judge errors. Those of the noise itself are not."""
    folder = request.path.relative_to(request.config.rootpath / "tests").parts[0]
    if folder in STATISTICAL_FOLDERS and request.node.get_closest_marker("slow"):
        request.getfixturevalue("seeded_noise")
