"""Lower bounds on the epsilon of a training procedure, from the models that it returns."""

from typing import Any

import numpy as np

from hushtab.audit.arguments import StatedBudget, imported, numbers, require_choice, require_count
from hushtab.audit.models.epsilon.empirical import best_of, epsilon_by_trials
from hushtab.audit.models.epsilon.gradient_canaries import GradientCanaries
from hushtab.audit.models.epsilon.input_traces import InputTraces
from hushtab.audit.models.outputs import Trainer, is_torch, observed, outputs_of
from hushtab.audit.results.risk import Risk
from hushtab.audit.seeds import generator
from hushtab.errors import DataError

# A canary's norm, as a multiple of a typical record's. Clipping limits its effect; without
# clipping, the model must learn it.
_CANARY_SCALE = 20
_CONFIDENCE = 0.95


def training(
    train: Trainer,
    data: tuple[Any, Any],
    budget: StatedBudget,
    method: str = "one-run",
    *,
    canaries: int = 500,
    trials: int = 150,
    seed: int | None = None,
) -> Risk:
    """Test the privacy claimed for a training procedure, by planting test records (canaries).

    Args:
        train: A function of `(X, y)` that returns a trained classifier.
        data: The pair `(X, y)` to train on.
        budget: The claim to test, such as `{"epsilon": 1, "delta": 1e-5}`.
        method: "one-run" trains once, with a random half of the canaries. In PyTorch it also
            watches each step, and in Opacus it adds as many canaries to the gradients. Unless those
            join every step, a claim that stands is "inconclusive". "poisoning" trains many times
            with and without one canary that survives clipping (Jagielski, Ullman and Oprea).
        canaries: The number of canaries, for "one-run".
        trials: The number of runs with the canary, and without it, for "poisoning".
        seed: Fixes the canaries.

    Example:
        >>> from sklearn.linear_model import RidgeClassifier
        >>> X = np.random.default_rng(0).normal(size=(100, 5))
        >>> train, data = RidgeClassifier().fit, (X, X[:, 0] > 0)
        >>> hushtab.audit.training(train, data, {"epsilon": 1}, "poisoning", trials=30).verdict
        'budget refuted'
    """
    require_choice("method", method, ("one-run", "poisoning"))
    trainer = _CanaryTrainer(train, data)
    rng = generator("training canaries", seed)
    if method == "one-run":
        risk = _one_run(trainer, canaries, budget, rng)
    else:
        risk = _poisoning(trainer, trials, budget)
    risk.test = f"Epsilon of training ({method})"
    return risk


class _CanaryTrainer:
    """Trains on the data plus canaries, each of which is a flattened row and a label."""

    def __init__(self, train: Trainer, data: tuple[Any, Any]) -> None:
        x = numbers(data[0], "X", range(2, 6))
        y = np.asarray(data[1])
        self.classes = np.unique(y)
        if y.shape != x.shape[:1] or not 2 <= len(self.classes) < len(y):
            raise DataError("y must give each record of X one of at least two classes.")
        self.records = len(y)
        self._train = train
        self._data = data
        self._shape = x.shape[1:]
        self._rows = x.reshape(len(x), -1)
        self._labels = y
        self.canary_length = _CANARY_SCALE * np.linalg.norm(self._rows, axis=1).mean()
        _, self.strengths, self.axes = np.linalg.svd(self._rows[:5000], full_matrices=False)

    def trained(self, rows: np.ndarray, labels: np.ndarray) -> Any:
        """Train a model on the data and these canaries."""
        x = self._shaped(np.vstack([self._rows, rows]))
        return self._train(x, _like(np.append(self._labels, labels), self._data[1]))

    def fits(self, model: Any, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Say how much more the model favours each label at its canary than at the origin."""
        inputs, both = self._shaped(np.vstack([rows, 0 * rows])), np.tile(labels, 2)
        fits = observed(model, inputs, both)[1][:, 0]
        if is_torch(model):  # so far from the data, its chances would all be 0 or 1
            fits = _margins(outputs_of(model, inputs), both)
        fits = np.nan_to_num(fits, posinf=0, neginf=0)
        return fits[: len(rows)] - fits[len(rows) :]

    def _shaped(self, rows: np.ndarray) -> Any:
        return _like(rows.reshape(-1, *self._shape), self._data[0])


def _margins(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Compute the logit of each row's label, less the mean logit of the other classes."""
    logits = np.hstack([0 * logits, logits]) if logits.shape[1] == 1 else logits
    is_label = labels[:, None] == np.arange(logits.shape[1])
    return (logits * is_label).sum(axis=1) - (logits * ~is_label).sum(axis=1) / (
        logits.shape[1] - 1
    )


def _like(values: np.ndarray, original: Any) -> Any:
    if is_torch(original):
        return imported("torch", "torch").as_tensor(values).to(original.dtype)
    kind = np.asarray(original).dtype
    return values.astype(float if values.dtype.kind == "f" and kind.kind != "f" else kind)


def _one_run(
    trainer: _CanaryTrainer, canaries: int, budget: StatedBudget, rng: np.random.Generator
) -> Risk:
    directions, width = trainer.axes.shape
    require_count("canaries", canaries, 20, 10**8 // width)
    rows = rng.normal(size=(canaries, width))
    # Canaries avoid the data's main directions, so that its gradients do not mask theirs.
    strong = np.count_nonzero(trainer.strengths > 2 * np.median(trainer.strengths))
    main = trainer.axes[: min(strong, directions // 4)]
    rows -= rows @ main.T @ main
    rows *= trainer.canary_length / np.linalg.norm(rows, axis=1, keepdims=True)
    labels = rng.choice(trainer.classes, canaries)
    used, planted = rng.random((2, canaries)) < 0.5
    gradients = GradientCanaries(planted, trainer.records + int(used.sum()), rng)
    traces = InputTraces(rows)
    with gradients.watching(), traces.watching():
        model = trainer.trained(rows[used], labels[used])
    tests = {"input canaries, in the final model": (used, trainer.fits(model, rows, labels))}
    if (scores := traces.scores_for(model)) is not None:
        tests["input canaries, in each step"] = used, scores
    if gradients.scores is not None:
        tests["gradient canaries, in each step"] = gradients.included, gradients.scores
    return best_of(tests, budget, _CONFIDENCE, rng, gradients.doubt)


def _poisoning(trainer: _CanaryTrainer, trials: int, budget: StatedBudget) -> Risk:
    classes = trainer.classes
    row = trainer.canary_length * trainer.axes[-1:]
    clean = trainer.trained(row[:0], classes[:0])
    label = classes[[trainer.fits(clean, row.repeat(len(classes), 0), classes).argmin()]]

    def run(count: int) -> np.ndarray:
        return trainer.fits(trainer.trained(row[:count], label[:count]), row, label)

    return epsilon_by_trials(run, 1, 0, trials=trials, budget=budget)
