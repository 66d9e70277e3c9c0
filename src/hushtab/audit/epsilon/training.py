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
    x, y = numbers(data[0], "X", range(2, 6)), np.asarray(data[1])
    classes, flat = np.unique(y), x.reshape(len(x), -1)
    if y.shape != x.shape[:1] or not 2 <= len(classes) < len(y):
        raise DataError("y must give each record of X one of at least two classes.")
    rng = generator("training canaries", seed)
    length = _LOUDNESS * np.linalg.norm(flat, axis=1).mean()
    _, strengths, axes = np.linalg.svd(flat[:5000], full_matrices=False)

    def like(values: np.ndarray, original: Any) -> Any:
        if is_torch(original):
            return imported("torch", "torch").as_tensor(values).to(original.dtype)
        kind = np.asarray(original).dtype
        return values.astype(float if values.dtype.kind == "f" and kind.kind != "f" else kind)

    def shaped(rows: np.ndarray) -> Any:
        return like(rows.reshape(-1, *x.shape[1:]), data[0])

    def trained(rows: np.ndarray, labels: np.ndarray) -> Any:
        return train(shaped(np.vstack([flat, rows])), like(np.append(y, labels), data[1]))

    def fits(model: Any, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """How much more the model favours each label at its canary than at the origin."""
        both = observed(model, shaped(np.vstack([rows, 0 * rows])), np.tile(labels, 2))[1]
        return both[: len(rows), 0] - both[len(rows) :, 0]

    if method == "one-run":
        require_count("canaries", canaries, 20, 10**8 // flat.shape[1])
        rows = rng.normal(size=(canaries, flat.shape[1]))
        # Canaries avoid the data's main directions, so that its gradients do not mask theirs.
        main = axes[: min(np.count_nonzero(strengths > 2 * np.median(strengths)), len(axes) // 4)]
        rows -= rows @ main.T @ main
        rows *= length / np.linalg.norm(rows, axis=1, keepdims=True)
        labels = rng.choice(classes, canaries)
        risk = epsilon_by_canaries(
            lambda used: fits(trained(rows[used], labels[used]), rows, labels),
            canaries,
            budget=budget,
            seed=int(rng.integers(2**63)),
        )
    else:
        row = length * axes[-1:]
        clean = fits(trained(row[:0], classes[:0]), row.repeat(len(classes), 0), classes)
        label = classes[[clean.argmin()]]
        risk = epsilon_by_trials(
            lambda count: fits(trained(row[:count], label[:count]), row, label),
            1,
            0,
            trials=trials,
            budget=budget,
        )
    risk.test = f"Epsilon of training ({method})"
    return risk
