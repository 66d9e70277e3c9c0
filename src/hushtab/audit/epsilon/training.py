"""Lower bounds on the epsilon of a training procedure, from the models that it returns."""

from typing import Any

import numpy as np

from hushtab.audit.epsilon.empirical import epsilon_by_canaries, epsilon_by_trials
from hushtab.audit.inputs import StatedBudget, imported, numbers, require_choice, require_count
from hushtab.audit.models.outputs import Trainer, is_torch, observed
from hushtab.audit.results.risk import Risk
from hushtab.audit.seeds import generator
from hushtab.errors import DataError

_LOUDNESS = 3  # of a canary, against a typical record: enough that its gradient is clipped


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
    """Test the `budget` claimed for `train(X, y)`, which returns a classifier.

    "one-run" trains once, with a random half of the `canaries`. "poisoning" trains `trials` times
    with one canary that clipping cannot mute (Jagielski, Ullman and Oprea), and as often
    without it.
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
    """This trains on the data with canaries added. A canary is a flat row and a label."""

    def __init__(self, train: Trainer, data: tuple[Any, Any]) -> None:
        x = numbers(data[0], "X", range(2, 6))
        y = np.asarray(data[1])
        self.classes = np.unique(y)
        if y.shape != x.shape[:1] or not 2 <= len(self.classes) < len(y):
            raise DataError("y must give each record of X one of at least two classes.")
        self._train = train
        self._data = data
        self._shape = x.shape[1:]
        self._rows = x.reshape(len(x), -1)
        self._labels = y
        self.canary_length = _LOUDNESS * np.linalg.norm(self._rows, axis=1).mean()
        _, self.strengths, self.axes = np.linalg.svd(self._rows[:5000], full_matrices=False)

    def trained(self, rows: np.ndarray, labels: np.ndarray) -> Any:
        """Give a model of the data and these canaries."""
        x = self._shaped(np.vstack([self._rows, rows]))
        return self._train(x, _like(np.append(self._labels, labels), self._data[1]))

    def fits(self, model: Any, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Say how much more the model favours each label at its canary than at the origin."""
        both = observed(model, self._shaped(np.vstack([rows, 0 * rows])), np.tile(labels, 2))[1]
        return both[: len(rows), 0] - both[len(rows) :, 0]

    def _shaped(self, rows: np.ndarray) -> Any:
        return _like(rows.reshape(-1, *self._shape), self._data[0])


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

    def run(used: np.ndarray) -> np.ndarray:
        return trainer.fits(trainer.trained(rows[used], labels[used]), rows, labels)

    return epsilon_by_canaries(run, canaries, budget=budget, seed=int(rng.integers(2**63)))


def _poisoning(trainer: _CanaryTrainer, trials: int, budget: StatedBudget) -> Risk:
    classes = trainer.classes
    row = trainer.canary_length * trainer.axes[-1:]
    clean = trainer.trained(row[:0], classes[:0])
    label = classes[[trainer.fits(clean, row.repeat(len(classes), 0), classes).argmin()]]

    def run(count: int) -> np.ndarray:
        return trainer.fits(trainer.trained(row[:count], label[:count]), row, label)

    return epsilon_by_trials(run, 1, 0, trials=trials, budget=budget)
