"""What a trained model says about each record, whatever library it comes from."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import sparse, special

from hushtab.audit.arguments import UNIQUE_WIDTH, imported
from hushtab.errors import DataError

Kind = Literal["logit", "decision", "residual", "loss"]
Trainer = Callable[[Any, Any], Any]
_SUREST = 36.0  # the logit of the largest probability below one
_BATCH = 1024


def is_torch(value: Any) -> bool:
    """Say whether a value is a PyTorch tensor or module, without importing PyTorch."""
    return any(kind.__module__.startswith("torch") for kind in type(value).__mro__)


def rows_of(values: Any, at: np.ndarray) -> Any:
    """Take the rows at these positions from a frame, array or tensor."""
    return values.iloc[at] if hasattr(values, "iloc") else values[at]


def joined(first: Any, second: Any) -> Any:
    """Stack the members' rows on the non-members', in a container of the same kind."""
    if hasattr(first, "iloc"):
        if not hasattr(second, "iloc") or set(getattr(first, "columns", ())) != set(
            getattr(second, "columns", ())
        ):
            raise DataError("The members and non-members have different columns.")
        return pd.concat([first, second], ignore_index=True)
    if np.shape(first)[1:] != np.shape(second)[1:]:
        raise DataError(
            f"The members have shape {np.shape(first)}, and the non-members {np.shape(second)}."
        )
    if sparse.issparse(first):
        return sparse.vstack([first, second], format="csr")
    if is_torch(first):
        return imported("torch", "torch").cat([first, second])
    if isinstance(first, list) and isinstance(first[0], str):
        return np.array([*first, *second], object)
    return np.concatenate([first, second])


def keys_of(x: Any, y: Any) -> list[Any]:
    """Make a hashable key for each record, which is equal for equal records."""
    labels = map(str, np.asarray(y).tolist())
    if sparse.issparse(x):
        rows: Any = ((row.indices.tobytes(), row.data.tobytes()) for row in x)
    else:
        values = np.asarray(x)
        rows = (
            str(row.tolist()) if row.dtype == object else row.tobytes()
            for row in values.reshape(len(values), -1)
        )
    return list(zip(rows, labels, strict=True))


def is_detailed(x: Any) -> bool:
    """Say whether these records are too wide, or too finely measured, to repeat by chance."""
    if sparse.issparse(x):
        return False
    values = np.asarray(x).reshape(len(x), -1)
    is_fine = values.dtype.kind == "f" and np.mean(np.abs(values.round(3) - values) > 1e-5) > 0.5
    return bool(is_fine and len(np.unique(values)) > len(values)) or values.shape[1] >= UNIQUE_WIDTH


def outputs_of(model: Any, x: Any) -> np.ndarray:
    """Run a PyTorch module on `x` with dropout off, and return its raw outputs."""
    torch = imported("torch", "torch")
    was_training = model.training
    weight = next(model.parameters(), torch.zeros(0))
    inputs = torch.as_tensor(x if is_torch(x) else np.array(x))
    inputs = inputs.to(weight.dtype) if inputs.is_floating_point() else inputs
    model.eval()
    try:
        with torch.no_grad():
            parts = [model(part.to(weight.device)) for part in inputs.split(_BATCH)]
    finally:
        model.train(was_training)
    return (
        torch.cat([getattr(part, "logits", part) for part in parts])
        .double()
        .cpu()
        .numpy()
        .reshape(len(inputs), -1)
    )


def observed(model: Any, x: Any, y: Any) -> tuple[Kind, np.ndarray]:
    """Score each record under a model. Return the kind of score, and three numbers a record.

    The first says how well its label is fitted: a logit, or a regressor's residual. Then come a
    classifier's top probability and entropy, or a regressor's absolute error and prediction.
    """
    y = np.asarray(y)
    if is_torch(model):
        outputs = outputs_of(model, x)
        if y.dtype.kind == "f" and outputs.size == y.size and not np.isin(y, [0, 1]).all():
            return _of_predictions(outputs, y)
        logits = np.hstack([0 * outputs, outputs]) if outputs.shape[1] == 1 else outputs
        return _of_chances(special.softmax(logits, axis=1), np.arange(logits.shape[1]), y)
    try:
        if hasattr(model, "predict_proba"):
            chances = model.predict_proba(x)
            if not isinstance(chances, list):
                return _of_chances(np.asarray(chances), model.classes_, y)
        elif hasattr(model, "decision_function") and hasattr(model, "classes_"):
            scores = np.asarray(model.decision_function(x))
            scores = np.column_stack([0 * scores, scores]) if scores.ndim == 1 else scores
            return "decision", _of_chances(special.softmax(scores, axis=1), model.classes_, y)[1]
        elif hasattr(model, "predict") and not hasattr(model, "classes_") and y.dtype.kind in "fiu":
            return _of_predictions(np.asarray(model.predict(x), float), y)
    except (ValueError, AttributeError, TypeError) as error:
        raise DataError(f"The model cannot score these records: {error}") from None
    raise DataError(
        f"A {type(model).__name__} has no usable scores. It needs predict_proba or "
        "decision_function for one label, or predict if it is a regressor. Or give its losses to "
        "audit.losses."
    )


def _of_chances(chances: np.ndarray, classes: Any, y: np.ndarray) -> tuple[Kind, np.ndarray]:
    """Return each record's logit of its label, top probability and entropy.

    A label that the model never saw has probability zero.
    """
    is_label = y.reshape(-1, 1) == np.asarray(classes)
    if is_label.shape != chances.shape or not is_label.any():
        raise DataError(f"The labels are not among the model's classes: {list(classes)[:5]}.")
    with np.errstate(divide="ignore"):
        logit = np.log((chances * is_label).sum(axis=1)) - np.log((chances * ~is_label).sum(axis=1))
    return "logit", np.column_stack(
        [logit.clip(-_SUREST, _SUREST), chances.max(axis=1), special.entr(chances).sum(axis=1)]
    )


def _of_predictions(predictions: np.ndarray, y: np.ndarray) -> tuple[Kind, np.ndarray]:
    errors = predictions.reshape(len(y), -1) - y.reshape(len(y), -1)
    residual = errors[:, 0] if errors.shape[1] == 1 else np.linalg.norm(errors, axis=1)
    return "residual", np.column_stack(
        [residual, np.abs(residual), predictions.reshape(len(y), -1)[:, 0]]
    )
