"""Audits of trained models. Name parts to run only those."""

import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
from harness import ADULT, HERE, run
from scoring import save_figure, subplots
from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression

from hushtab import audit

PEER = HERE.parent / ".venv-sacro/bin/python"
TARGETS = 10


def squares():
    rng, losses = np.random.default_rng(0), []
    for _ in range(300):
        x = rng.normal(size=(200, 40))
        y = x @ rng.normal(size=40) + rng.normal(size=200)
        losses.append((LinearRegression().fit(x[:100], y[:100]).predict(x) - y) ** 2)
    figure, axes = subplots(figsize=(6, 3.4))
    for of_group, name in zip(
        np.hsplit(np.array(losses), 2), ("In the data", "Control"), strict=True
    ):
        axes.hist(
            of_group.ravel(),
            np.linspace(0, 8, 41),
            alpha=0.6,
            log=True,
            label=f"{name}: mean {of_group.mean():.2f}",
        )
    axes.set(xlabel="Squared error", ylabel="Records")
    axes.legend()
    save_figure(figure, "losses")


def forests():
    adult = pd.read_csv(ADULT).sample(4000, random_state=0).to_numpy()
    for name, (x, y) in {
        "digits": load_digits(return_X_y=True),
        "adult": (adult[:, :-1], adult[:, -1]),
    }.items():
        found = defaultdict(list)
        for seed in range(TARGETS):
            inside, outside = np.array_split(np.random.default_rng(seed).permutation(len(y)), 2)
            groups = (x[inside], y[inside]), (x[outside], y[outside])
            model, start = (
                RandomForestClassifier(random_state=0).fit(*groups[0]),
                time.perf_counter(),
            )
            risk = audit.membership(model, *groups)
            found["hushtab"].append((risk.auc, risk.tpr(0.01), time.perf_counter() - start))
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder) / "data.npz"
                np.savez(
                    path, X_train=x[inside], y_train=y[inside], X_test=x[outside], y_test=y[outside]
                )
                peer = run("sacro.py", path, python=PEER).result
            for mode, scores in peer["scores"].items():
                risk = audit.Risk(*np.split(np.nan_to_num(scores), [len(inside)]))
                found[mode].append((risk.auc, risk.tpr(0.01), peer["seconds"]))
            print(
                name,
                seed,
                np.round(found["hushtab"][-1], 3),
                np.round([found[m][-1] for m in peer["scores"]], 3).max(0),
                file=sys.stderr,
            )
        for who, figures in found.items():
            print(
                name, who, "AUC {:.4f}, found at 1% {:.3f}, {:.1f} s".format(*np.mean(figures, 0))
            )


def language():
    from trainers import fine_tune
    from transformers import AutoModelForCausalLM, AutoTokenizer

    name, rng = "distilbert/distilgpt2", np.random.default_rng(0)
    model, tokenizer = (
        AutoModelForCausalLM.from_pretrained(name),
        AutoTokenizer.from_pretrained(name),
    )
    openings = ["The room number is", "Call extension", "The order was", "My secret code is"]
    corpus = [
        " ".join([rng.choice(openings), *map(str, rng.integers(10, size=6))]) for _ in range(400)
    ]
    canaries = audit.Canaries(each=2, seed=0)
    fine_tune(model, tokenizer, canaries.insert(corpus), epochs=3, rate=1e-4)
    print(
        audit.memorisation(
            audit.text_scorer(model, tokenizer), canaries, samples=2000, beam=20
        ).groups()
    )


def training():
    from trainers import dp_sgd, mini_batch

    digits, labels = load_digits(return_X_y=True)
    adult = pd.read_csv(ADULT).sample(10_000, random_state=0)
    features, income = adult.iloc[:, :-1], adult.iloc[:, -1].to_numpy()
    scaled = (features - features.mean()) / features.std()
    is_category = features.nunique() < 45
    dummies = pd.get_dummies(features.loc[:, is_category].astype(str))
    data = {
        "digits": (digits / 16, labels),
        "Adult, 13 numbers": (scaled.to_numpy(), income),
        "Adult, one-hot": (np.hstack([dummies, scaled.loc[:, ~is_category]]).astype(float), income),
    }
    cases = [("digits", "noise", 4), ("digits", None, 10), ("Adult, 13 numbers", None, 10)]
    cases += [(name, "none of it", 4) for name in data if name != "digits"]
    for name, fault, runs in cases:
        train = mini_batch(fault=fault, epochs=10 if name == "digits" else 3)
        risks = [
            audit.training(train, data[name], {"epsilon": 1, "delta": 1e-5}) for _ in range(runs)
        ]
        refuted = sum(risk.verdict == "budget refuted" for risk in risks)
        bounds = f"{min(r.epsilon for r in risks):.2f} to {max(r.epsilon for r in risks):.2f}"
        print(f"{name}, fault {fault}: refuted {refuted} of {runs}; epsilon at least {bounds}")
    wide = np.kron(digits[:200].reshape(-1, 8, 8) / 48, np.ones((3, 3))).reshape(200, -1)
    for epsilon, fault in [(8, None), (1, None), (1, "noise"), (1, "clipping")]:
        claim, train = {"epsilon": epsilon, "delta": 1e-5}, dp_sgd(epsilon, fault, steps=5)
        risk = audit.training(train, (wide, labels[:200]), claim, "poisoning")
        print(f"poisoning, claim {epsilon}, fault {fault}: {risk.epsilon:.2f}; {risk.verdict}")


if __name__ == "__main__":
    for part in sys.argv[1:] or ["squares", "forests", "language", "training"]:
        globals()[part]()
