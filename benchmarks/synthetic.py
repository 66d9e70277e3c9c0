"""NIST's synthetic data task, a logit of Adult, and a million typed rows.

Give the names of parts to run only those.
"""

import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.stats
import statsmodels.formula.api as smf
from harness import ACS, SHARED, baseline, median

import hushtab

sys.path.append(str(SHARED))

FORMULA = "rich ~ age + schooling + sex"
SAMPLE = 20_000


def nist_spec(epsilon, has_rules=True):
    keys = hushtab.Spec.load(SHARED / "jobs/nist.toml").to_dict()
    keys["privacy"]["epsilon"] = epsilon
    return hushtab.Spec.from_dict(keys if has_rules else keys | {"impossible": []})


def nist():
    import nist_score

    real = nist_score.read(ACS)
    incomes = pd.Series(nist_score.number(real.PINCP)).dropna()
    for epsilon, has_rules, runs in ((1, True, 10), (10, True, 3), (1, False, 3)):
        found = []
        for _ in range(runs):
            rows = hushtab.release(nist_spec(epsilon, has_rules), ACS).synthesize(typed=True)
            text = rows.astype(object).where(rows.notna(), "N").astype(str)
            text["DENSITY"] = text.PUMA.map(real.groupby("PUMA").DENSITY.first())
            found.append(
                {
                    "score": nist_score.k_marginal(real, text),
                    "impossible": nist_score.inconsistencies(text).any(axis=1).mean(),
                    "mean income": rows.PINCP.mean() / incomes.mean() - 1,
                    "KS": scipy.stats.ks_2samp(incomes, rows.PINCP.dropna()).statistic,
                }
            )
        print(f"epsilon {epsilon}, {'with' if has_rules else 'no'} rules, {runs} releases")
        print(pd.DataFrame(found).agg(["mean", "min", "max"]).round(3), flush=True)


def adult():
    raw = pd.read_csv(SHARED / "data/adult/adult.data", header=None, skipinitialspace=True)
    main = {"rich": 1 * (raw[14] == ">50K"), "age": raw[0] // 5, "schooling": raw[4], "sex": raw[9]}
    more = {"work": 1, "marital": 5, "occupation": 6, "relationship": 7, "race": 8}
    return pd.DataFrame(main | {name: raw[at] for name, at in more.items()})


def logit():
    """The whole file is the population, and each release is of a fresh sample of it."""
    people = adult()
    truth = smf.logit(FORMULA, people).fit(disp=0).params
    columns = {name: {"values": sorted(cells.unique().tolist())} for name, cells in people.items()}
    columns |= {"age": {"min": 3, "max": 18}, "schooling": {"min": 1, "max": 16}}
    few = dict(list(columns.items())[:4])
    for mechanism, declared, order, runs in (
        ("optimal", few, 4, 200),
        ("optimal", few, 3, 200),
        ("adaptive", few, 4, 60),
        ("adaptive", columns, 2, 60),
    ):
        privacy = {"epsilon": 1, "delta": 1e-9}
        keys = {"privacy": privacy, "columns": declared, "tables": [{"all": order}]}
        covered, margins, naive = [], [], []
        for seed in range(runs):
            sample = people.sample(SAMPLE, replace=True, random_state=seed)
            out = hushtab.release(hushtab.Spec.from_dict(keys), sample, mechanism)
            fit = out.regress(FORMULA, "binomial").loc[truth.index]
            covered.append((fit.low <= truth) & (truth <= fit.high))
            margins.append((fit.high - fit.low)["sex[T.Male]"] / 2)
            if seed < 20:
                low, high = smf.logit(FORMULA, out.synthesize()).fit(disp=0).conf_int().T.to_numpy()
                naive.append((low <= truth) & (truth <= high))
        print(
            f"{mechanism}, all {order}-way tables of {len(declared)} columns: covers "
            f"{np.mean(covered):.1%} (worst term {np.mean(covered, axis=0).min():.1%}); margin on "
            f"sex {np.mean(margins):.3f}; a logit on the rows covers {np.mean(naive):.0%}",
            flush=True,
        )
    ends = smf.logit(FORMULA, people.sample(SAMPLE)).fit(disp=0).conf_int().loc["sex[T.Male]"]
    print(f"without privacy: margin on sex {np.ptp(ends) / 2:.3f}")


def size():
    base = baseline()
    with tempfile.TemporaryDirectory() as folder:
        hushtab.release(nist_spec(1), ACS).save(Path(folder) / "release")
        for name in ("rows.csv", "rows.parquet"):
            path = str(Path(folder) / name)
            words = ["synth", f"{folder}/release", "--typed", "--rows", "1000000", "--out", path]
            code = (
                f"import pathlib, sys; pathlib.Path({path!r}).unlink(missing_ok=True);"
                f"sys.argv[1:] = {words!r}; from hushtab.cli.main import main; main()"
            )
            print(f"a million typed rows, {name}: {median('-c', code, runs=3).against(base)}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for part in sys.argv[1:] or ["nist", "logit", "size"]:
        globals()[part]()
