"""Audits of statistics. Name parts to run only those."""

import sys
import time
from itertools import combinations

import numpy as np
import pandas as pd
from harness import ACS, SHARED
from helpers import spec_of
from scipy import stats
from scoring import real, save_figure, subplots

import hushtab
from hushtab import audit
from hushtab.audit.readers.tracing_files import people_in
from hushtab.audit.results.page import draw_scores

PRIVACY = {"epsilon": 1, "delta": 1e-9}
RNG = np.random.default_rng(0)


def recovered(n, k, noise, wild=0, method="least-squares"):
    """The share of bits recovered, and the seconds taken. `noise` gives k errors."""
    bits, queries = RNG.integers(2, size=n), RNG.integers(2, size=(k, n))
    answers = np.where(RNG.random(k) < wild, RNG.uniform(0, n, k), queries @ bits + noise(k))
    start = time.perf_counter()
    guess = audit.reconstruct_bits(queries, answers, method)
    return np.mean(guess == bits), time.perf_counter() - start


def normal(deviation):
    return lambda k: RNG.normal(0, deviation, k)


def bits():
    n = 1000
    ours, seconds = np.median([recovered(n, 4 * n, normal(n**0.5 / 4)) for _ in range(9)], axis=0)
    theirs, slow = recovered(n, 4 * n, normal(n**0.5 / 4), method="l1")
    print(f"4n queries: {ours:.1%}; HiGHS {theirs:.1%}, in {slow / seconds:.0f} x the time")
    wild = [recovered(n, 4 * n, normal(n**0.5 / 4), 0.05)[0] for _ in range(5)]
    print(f"with 5% wild: {np.mean(wild):.1%}")
    for n, k, size in [(500, 10_000, 0.5 * 500**0.5), (100, 100_000, (100 * np.log(1000)) ** 0.5)]:
        signs = [
            recovered(n, k, lambda k, size=size: RNG.choice([-size, size], k))[0] for _ in range(5)
        ]
        print(f"n = {n}, k = {k}, every error {size:.1f}: {np.mean(signs):.1%}")
    subsets = np.arange(2**16)[:, None] >> np.arange(16) & 1
    answers = subsets @ subsets[12345] + RNG.choice([-0.4, 0.4], 2**16)
    print(
        "all subsets of 16:",
        np.mean(audit.reconstruct_bits(subsets, answers, "exhaustive") == subsets[12345]),
    )


def recovery():
    figure, axes = subplots(figsize=(6, 3.8))
    sizes = np.geomspace(0.05, 20, 12)
    for ratio in (2, 4, 20):
        shares = [
            np.mean([recovered(300, 300 * ratio, normal(s * 300**0.5))[0] for _ in range(4)])
            for s in sizes
        ]
        axes.semilogx(sizes, shares, "o-", label=f"{ratio}n queries")
    axes.set(xlabel="noise deviation / √n  (n = 300)", ylabel="share of bits recovered")
    axes.legend()
    save_figure(figure, "recovery")


def records():
    names = ["AGEP", "SEX", "RAC1P", "HISP", "MSP"]
    people = pd.read_csv(ACS, dtype=str)[names].sample(9000, random_state=0)
    people["area"] = np.arange(len(people)) // 30
    pairs = [["area", *pair] for pair in combinations(names, 2)]
    known = real("acs-office")[0].to_dict()["columns"]
    columns = {n: known[n] for n in names} | {
        "AGEP": {"min": 0, "max": 99},
        "area": {"min": 0, "max": 299},
    }
    banded = people.assign(AGEP=people.AGEP.astype(int) // 10)
    private = hushtab.release(
        spec_of(columns, [{"by": by} for by in pairs], PRIVACY), people, "optimal"
    )
    for name, data, tables in [
        ("exact", people, None),
        ("exact, ages in tens", banded, None),
        ("private", people, private),
    ]:
        start = time.perf_counter()
        tables = tables or [data.value_counts(by).reset_index() for by in pairs]
        risk = audit.reconstruct_records(tables, data, area="area")
        ceiling = risk.ceiling(risk.facts["matched_in_control"]["share"])
        print(f"{name}, {time.perf_counter() - start:.0f} s; ceiling {ceiling}\n{risk}\n")


def uniform(n, k, noise=0.0, outsiders=None, method="inner-product"):
    people = RNG.integers(2, size=(n + (outsiders or n), k))
    means = people[:n].mean(axis=0) + RNG.normal(0, noise / 2, k)
    return audit.trace(means, people[:n], people[n:], np.full(k, 0.5), method)


def pooled(risks):
    return audit.Risk(
        np.concatenate([r.members for r in risks]), np.concatenate([r.control for r in risks])
    )


def tracing():
    risk = pooled([uniform(25, 100) for _ in range(2000)])
    print(
        [f"{x.mean():.2f}, {x.var():.2f}" for x in (risk.members, risk.control)],
        "theory 4, 3.84; 0, 4",
    )
    figure, axes = subplots(figsize=(6, 3.4))
    draw_scores(axes, risk)
    save_figure(figure, "tracing")
    formula = stats.norm.cdf(10**0.5 - stats.norm.isf(0.01))
    for noise in (0, 0.3, 3):
        power = pooled(
            [uniform(100, 1000, noise, 300, "likelihood-ratio") for _ in range(100)]
        ).tpr(0.01)
        print(f"noise {noise}: power {power:.1%} (without noise, the formula gives {formula:.1%})")


def genotypes():
    people, found, private = people_in(SHARED / "data/genotypes/1kg.bed").to_numpy(), {}, []
    # A person is two rows, one for each copy of a chromosome.
    spec = spec_of([2] * 10_000, [{"all": 1}], PRIVACY | {"unit": "id", "max_rows": 2})
    for seed in range(20):
        groups = np.split(np.random.default_rng(seed).permutation(people), [200, 400])
        for method in ("calibrated", "inner-product", "homer", "likelihood-ratio", "robust"):
            risk = audit.trace(np.nanmean(groups[0], 0), *groups, method)
            found.setdefault(method, []).append(risk.tpr(0.01))
        groups = [group[:, :10_000] for group in groups]
        rows = pd.DataFrame(np.vstack([groups[0] > 0, groups[0] > 0.5]).astype(np.int8)).add_prefix(
            "c"
        )
        out = hushtab.release(spec, rows.assign(id=np.arange(400) % 200), "optimal")
        private.append(audit.trace([out.counts(name)[1] / 400 for name in rows], *groups))
    print({name: f"{np.mean(rates):.1%} (least {min(rates):.1%})" for name, rates in found.items()})
    risk = pooled(private)
    print(
        "private:",
        risk.tpr(0.01),
        risk.tpr_interval(0.01),
        "ceiling",
        hushtab.plan(spec).detectable(),
    )


if __name__ == "__main__":
    for part in sys.argv[1:] or ["bits", "recovery", "records", "tracing", "genotypes"]:
        globals()[part]()
