"""`adaptive` against AIM and the other mechanisms. Name parts to run only those."""

import sys

import numpy as np
from harness import ADULT, SHARED, all_counts, baseline, run
from scoring import counts, l1, real, save_figure, subplots, true_cells
from surveys import RESULTS, SETTINGS, SMALL, aim, survey

import hushtab
from hushtab.releases.synthesis import records_of

RUNS = 5


def mean_l1(spec, data, mechanism, runs=RUNS):
    outs = (hushtab.release(spec, data, mechanism) for _ in range(runs))
    return np.mean([l1(counts(out), true_cells(out, data)) for out in outs])


def accuracy():
    for name, epsilon in SETTINGS:
        spec, data = survey(name, epsilon)
        errors, ratios, synthetic = [], [], []
        for _ in range(4 * RUNS if name in SMALL else RUNS):
            out = hushtab.release(spec, data, "adaptive")
            true, layout = true_cells(out, data), out._contents.workload.layout
            own = np.add.reduceat(np.abs(counts(out) - true), layout.offsets[:-1])
            errors.append(own.sum() / true.sum())
            ratios.append(out._contents.outcome.bounds.values / own)
            if epsilon == 1 and name not in SMALL:
                synthetic.append(l1(records_of(out._contents, None).read(layout), true))
        print(
            f"{name}, epsilon {epsilon}: L1 {np.mean(errors):.3f} (sd {np.std(errors):.3f});",
            f"bounds hold {np.mean(np.array(ratios) >= 1):.1%}, median {np.median(ratios):.1f} x;",
            f"synthetic {np.mean(synthetic):.3f}" if synthetic else "",
        )


def peer():
    for setting in SETTINGS:
        print("AIM", *setting, aim(*setting))


def speed():
    base = baseline()
    for name in ("adult-3way", "acs-3way"):
        cost = all_counts(SHARED / f"specs/{name}.toml", real(name)[1], "adaptive", runs=3)
        share = cost.cpu / aim(name, 1.0)["cpu"]
        print(f"{name}: {cost.against(base)}; {cost.cpu:.1f} CPU s = {share:.3f} of AIM's")
    print("100 columns, a million rows:", run(__file__, "wide").against(base))


def wide():
    from helpers import simulated, spec_of

    sizes = np.random.default_rng(0).integers(2, 21, 100).tolist()
    spec = spec_of(sizes, privacy={"epsilon": 1, "delta": 1e-9})
    data = simulated(sizes, 1_000_000, classes=20)
    print(f"wide: L1 {mean_l1(spec, data, 'adaptive', 1):.4f}", file=sys.stderr)


def auto():
    for name in ("adult-2way", "acs-office", "adult-3way", "acs-3way"):
        runs = 1 if "3way" in name else RUNS
        rivals = {m: mean_l1(*real(name), m, runs) for m in ("optimal", "projection")}
        rivals |= {m: mean_l1(*real(name), m) for m in ("adaptive", "auto")}
        print(name, {mechanism: round(float(error), 3) for mechanism, error in rivals.items()})


def plot():
    epsilons, (figure, axes) = [0.1, 1.0, 10.0, 100.0, 1000.0], subplots(figsize=(6.5, 4.2))
    for mechanism in ("gaussian", "optimal", "projection", "adaptive"):
        tried = epsilons[:3] if mechanism == "projection" else epsilons  # it takes minutes here
        errors = [mean_l1(survey("adult-3way", e)[0], ADULT, mechanism, 1) for e in tried]
        print(mechanism, np.round(errors, 3))
        axes.loglog(tried, errors, "o-", label=mechanism)
    done = [e for e in epsilons[:3] if (RESULTS / f"adult-3way-{e}.json").exists()]
    axes.loglog(done, [aim("adult-3way", e)["l1"] for e in done], "ks--", label="AIM (dpmm)")
    axes.set(xlabel="epsilon", ylabel="L1 error / rows", title="Adult, all 3-way tables")
    axes.legend()
    save_figure(figure, "error-by-epsilon")


if __name__ == "__main__":
    for part in sys.argv[1:] or ["peer", "speed", "accuracy", "auto", "plot"]:
        globals()[part]()
