"""An audit's coins must be independent of the audited code's, even if both use one seed."""

import re
from pathlib import Path

import numpy as np
import pytest

import hushtab
from hushtab import audit
from hushtab.audit.seeds import generator


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize(
    ("sign", "epsilon", "verdict"), [(-1, 1, "leak found"), (1, 2, "budget refuted")]
)
def test_a_shared_seed_neither_accuses_nor_clears_a_mechanism(seed, sign, epsilon, verdict):
    """Seeded. With shared coins, the noise would add to the signal or cancel it, by its sign."""

    def run(included):
        return included + sign * np.random.default_rng(seed).laplace(0, 1 / epsilon, len(included))

    risk = audit.epsilon_by_canaries(run, 5000, budget={"epsilon": 1}, seed=seed)
    assert risk.verdict == verdict
    assert 0.7 * epsilon < risk.epsilon <= epsilon


def test_a_stream_is_fixed_by_its_purpose_and_seed():
    assert generator("a", 1).random() == generator("a", 1).random()
    streams = [generator("a", 1), generator("b", 1), generator("a", 2), np.random.default_rng(1)]
    streams += [generator("a", None), generator("a", None)]
    assert len({stream.random() for stream in streams}) == len(streams)


def test_no_audit_makes_a_numpy_generator_of_its_own():
    modules = Path(audit.__file__).parent.rglob("*.py")
    makers = [
        module.name
        for module in modules
        for line in module.read_text(encoding="utf-8").splitlines()
        if re.search(r"default_rng|RandomState|random\.seed", line)
        and not line.lstrip().startswith(">>>")  # an example's simulated data
    ]
    assert set(makers) == {"seeds.py"}


@pytest.mark.parametrize("seed", [-1, 0.5, "one"])
def test_a_bad_seed_is_named(seed):
    with pytest.raises(hushtab.HushtabError, match="seed is"):
        audit.epsilon_by_canaries(lambda included: included, 100, seed=seed)
