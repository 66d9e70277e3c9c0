"""Training shadow models on random parts of the records. Only their scores are kept."""

import os
import uuid
from pathlib import Path
from typing import Any

import numpy as np

from hushtab.audit.arguments import imported
from hushtab.audit.models.outputs import Trainer, is_torch, observed, rows_of
from hushtab.audit.seeds import generator
from hushtab.errors import DataError, HushtabError
from hushtab.support import progress

_EACH_WORKER = 5  # shadows between saves


def inclusions(
    shadows: int, share: float, labels: np.ndarray | None, people: int, seed: int
) -> np.ndarray:
    """Choose the records that each shadow is trained on, as [shadow, record].

    Every record is in the same number of shadows, except where one is added so that each shadow
    sees at least two classes.
    """
    rng = generator("records of shadows", seed)
    inside = np.clip(round(share * shadows), 2, shadows - 2)
    included = rng.permuted(np.tile(np.arange(shadows)[:, None] < inside, people), axis=0)
    if labels is None:
        return included
    for row in included:
        for _ in range(2 - min(2, len(np.unique(labels[row])))):
            if (absent := np.flatnonzero(~np.isin(labels, labels[row]))).size:
                row[rng.choice(absent)] = True
    return included


def _scores(
    model: Any, train: Trainer | None, x: Any, y: Any, included: np.ndarray, seed: int
) -> np.ndarray:
    subset = [rows_of(values, np.flatnonzero(included)) for values in (x, y)]
    if train is not None:
        return observed(train(*subset), x, y)[1]
    shadow = imported("sklearn.base", "audit").clone(model)
    shadow.set_params(**{key: seed for key in shadow.get_params() if key.endswith("random_state")})
    try:
        shadow.fit(*subset)
    except ValueError as error:
        raise DataError(
            f"A shadow model could not be fitted to {included.sum():,} records: {error}"
        ) from None
    return observed(shadow, x, y)[1]


def shadow_scores(
    model: Any,
    train: Trainer | None,
    x: Any,
    y: Any,
    included: np.ndarray,
    jobs: int,
    resume: str | os.PathLike[str] | None,
) -> np.ndarray:
    """Train the shadow models, and return their scores as [shadow, record, output]."""
    joblib = imported("joblib", "audit")
    if train is None and (is_torch(model) or not hasattr(model, "get_params")):
        raise HushtabError(
            f"Shadows of a {type(model).__name__} need train=, a function that takes (X, y) and "
            'returns a newly trained model. method="loss" needs none.'
        )
    blank = None if train is not None else imported("sklearn.base", "audit").clone(model)
    done: dict[int, np.ndarray] = {}
    if resume is not None:
        recipe = blank if train is None else (getattr(train, "__qualname__", ""), repr(model))
        key = joblib.hash((recipe, np.asarray(x) if is_torch(x) else x, np.asarray(y), included))
        done = _saved(Path(resume), key)
    # Small seeds would give one shadow the very randomness of the audited model.
    seeds = generator("seeds of shadows").integers(2**31, size=len(included)).tolist()
    waiting = [shadow for shadow in range(len(included)) if shadow not in done]
    step = _EACH_WORKER * joblib.effective_n_jobs(jobs)
    with (
        progress.step("Training shadow models", len(waiting)) as advance,
        joblib.Parallel(jobs) as parallel,
    ):
        for part in (waiting[at : at + step] for at in range(0, len(waiting), step)):
            scores = parallel(
                joblib.delayed(_scores)(blank, train, x, y, included[s], seeds[s]) for s in part
            )
            for shadow, outputs in zip(part, scores, strict=True):
                done[shadow] = outputs
                if resume is not None:
                    _save(outputs, Path(resume) / f"{key}-{shadow}.npy")
            advance(len(part))
    return np.array([done[shadow] for shadow in range(len(included))])


def _saved(folder: Path, key: str) -> dict[int, np.ndarray]:
    """Read each shadow's scores that earlier runs of the same job saved."""
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        return {int(path.stem.split("-")[1]): np.load(path) for path in folder.glob(f"{key}-*.npy")}
    except (OSError, ValueError, EOFError) as error:
        raise HushtabError(
            f"Cannot resume from {folder}: {error}. Choose another folder."
        ) from None


def _save(scores: np.ndarray, path: Path) -> None:
    staging = path.with_name(f".{uuid.uuid4().hex}.npy")
    try:
        np.save(staging, scores)
        staging.replace(path)
    except OSError as error:
        staging.unlink(missing_ok=True)
        raise HushtabError(f"Cannot write {path}: {error.strerror or error}.") from None
