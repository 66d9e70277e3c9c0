"""Membership inference on a trained model, or on a table of its losses."""

import os
import warnings
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from hushtab import limits
from hushtab.audit.arguments import (
    StatedBudget,
    guarantee_from,
    numbers,
    require_apart,
    require_choice,
    require_count,
)
from hushtab.audit.models import outputs
from hushtab.audit.models.membership_scores import ATTACKS, ModelScores
from hushtab.audit.models.shadows import inclusions, shadow_scores
from hushtab.audit.readers.text_tables import numbers_in, text_frame
from hushtab.audit.results.risk import Risk
from hushtab.errors import DataError
from hushtab.spec.text import fold
from hushtab.support import progress

_FEWEST_SHADOWS = 4
_MOST_GROUPS = 200
_TRUTH = {"true": "1", "True": "1", "TRUE": "1", "false": "0", "False": "0", "FALSE": "0"}


def membership(
    model: Any,
    members: tuple[Any, Any],
    nonmembers: tuple[Any, Any],
    method: str = "lira",
    shadows: int = 100,
    *,
    train: outputs.Trainer | None = None,
    groups: tuple[Any, Any] | None = None,
    budget: StatedBudget = None,
    jobs: int = -1,
    resume: str | os.PathLike[str] | None = None,
    seed: int = 0,
) -> Risk:
    """Test whether a model's outputs tell the records it was trained on from others like them.

    Args:
        model: A trained scikit-learn or PyTorch model.
        members: The pair `(X, y)` that it was trained on.
        nonmembers: A pair `(X, y)` of similar records that it never saw.
        method: "lira", "lira-offline", "rmia" or "shadow", which compare the model with shadow
            models trained on random parts of the records; or "loss", which needs none.
        shadows: The number of shadow models.
        train: A function of `(X, y)` that trains one. By default a scikit-learn model is cloned.
        groups: Labels for the members and for the non-members, to report the risk by group. By
            default a classifier's groups are its classes.
        budget: The claim to test, such as `{"epsilon": 1}`.
        jobs: The number of shadows to train at once. -1 uses every core.
        resume: A folder that keeps the shadows' scores, so that a stopped audit can go on.
        seed: Fixes the records of each shadow.

    Example:
        >>> from sklearn.tree import DecisionTreeClassifier
        >>> X, y = np.random.default_rng(0).normal(size=(400, 5)), np.arange(400) % 2
        >>> members, others = (X[:200], y[:200]), (X[200:], y[200:])
        >>> model = DecisionTreeClassifier().fit(*members)
        >>> hushtab.audit.membership(model, members, others, "loss").verdict
        'leak found'
    """
    require_choice("method", method, ATTACKS)
    guarantee = guarantee_from(budget)
    count, x, y = _pooled(members, nonmembers)
    kind, target = outputs.observed(model, x, y)
    numbers(target[:, 0], "The model's scores", [1])
    is_member = np.arange(len(target)) < count
    labels = None if kind == "residual" else np.asarray(y).ravel()
    group_labels = (
        labels if groups is None else np.concatenate([np.asarray(side) for side in groups])
    )
    if groups is not None and [len(side) for side in groups] != [count, len(target) - count]:
        raise DataError("groups needs a label for each member, and then one for each non-member.")
    scores = np.empty((0, *target.shape))
    included = np.empty((0, len(target)), bool)
    with progress.shown():
        if method != "loss":
            require_count("shadows", shadows, _FEWEST_SHADOWS, limits.SHADOW_SCORES // len(target))
            included = inclusions(shadows, count / len(target), labels, len(target), seed)
            scores = shadow_scores(model, train, x, y, included, jobs, resume)
            numbers(scores[..., 0], "The shadows' scores", [2])
        return _risk(
            ModelScores(kind, target, scores, included, labels),
            method,
            is_member,
            group_labels,
            guarantee,
        )


def _pooled(members: Any, nonmembers: Any) -> tuple[int, Any, Any]:
    for name, pair in {"members": members, "nonmembers": nonmembers}.items():
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise DataError(f"{name} must be a pair (X, y).")
        rows = pair[0].shape[0] if hasattr(pair[0], "shape") else len(pair[0])
        if rows != len(pair[1]) or rows < 2:
            raise DataError(
                f"{name} has {rows:,} records and {len(pair[1]):,} labels. It needs as "
                "many of each, and at least 2."
            )
    count = len(members[1])
    x, y = map(outputs.joined, members, nonmembers)
    keys = outputs.keys_of(x, y)
    names = ("members", "non-members")
    is_unique = outputs.is_detailed(x)
    if shared := require_apart(keys[:count], keys[count:], names, is_unique):
        text = f"{shared:,} records are in both groups. Unless that is chance, it hides some leak."
        warnings.warn(text, RuntimeWarning, stacklevel=3)
    return count, x, y


def losses(table: Any, method: str | None = None, *, budget: StatedBudget = None) -> Risk:
    """Test membership from a table of each record's loss, under a model from any framework.

    Args:
        table: A CSV file or frame with the columns `member` (1 or 0), `loss`, and optionally
            `group`. Shadow model k adds `member_k` and `loss_k`.
        method: As in `membership`. The default is "lira" with shadows, and "loss" without.
        budget: The claim to test, such as `{"epsilon": 1}`.

    Example:
        >>> table = pd.DataFrame({"member": [1, 1, 0, 0], "loss": [0.1, 0.4, 0.3, 0.9]})
        >>> hushtab.audit.losses(table).auc
        0.75
    """
    frame = text_frame(table, ["member", "loss"], "The table of losses").rename(columns=fold)
    endings = ["", *(name[4:] for name in map(str, frame) if name.startswith("loss_"))]
    method = method or ("lira" if len(endings) > 1 else "loss")
    require_choice("method", method, ATTACKS)
    wanted = [stem + ending for ending in endings for stem in ("member", "loss")]
    if absent := [name for name in wanted if name not in frame]:
        raise DataError(f'The losses have no column "{absent[0]}".')
    if method != "loss" and len(endings) <= _FEWEST_SHADOWS:
        raise DataError(
            f'"{method}" needs at least {_FEWEST_SHADOWS} shadows, as member_1, loss_1, and so on.'
        )
    values = pd.DataFrame(
        numbers_in(frame[wanted].replace(_TRUTH), "The table of losses"), columns=wanted
    )
    flags, fits = (
        np.array([numbers(values[name], f'"{name}"', [1]) for name in wanted[at::2]])
        for at in (0, 1)
    )
    if not np.isin(flags, [0, 1]).all() or len(set(flags[0])) < 2:
        raise DataError('"member" must be 1 or 0 for each record, with some of each.')
    evidence = ModelScores("loss", fits[0, :, None], fits[1:, :, None], flags[1:] == 1)
    group_labels = frame["group"].to_numpy() if "group" in frame else None
    return _risk(evidence, method, flags[0] == 1, group_labels, budget)


def _risk(
    evidence: ModelScores,
    method: str,
    is_member: np.ndarray,
    group_labels: np.ndarray | None,
    budget: StatedBudget,
) -> Risk:
    scores = ATTACKS[method](evidence)
    fits = evidence.loss(evidence.target[:, 0])
    facts: dict[str, Any] = {
        "loss_of_members": float(fits[is_member].mean()),
        "loss_of_control": float(fits[~is_member].mean()),
    }
    exposed = Risk(scores[is_member], scores[~is_member]).exposed()
    exposed["row"] = np.flatnonzero(is_member)[exposed["row"]]
    groups = None
    if group_labels is not None:
        group_labels = np.asarray(group_labels, str)
        exposed["group"] = group_labels[exposed["row"]]
        groups = _by_group(scores, is_member, group_labels)
    if method != "loss":
        facts["shadows"] = len(evidence.included)
    notes = []
    if (~is_member).sum() < 100:
        notes.append("Under 100 non-members are too few to measure a false-positive rate of 1%.")
    return Risk(
        scores[is_member],
        scores[~is_member],
        test=f"Membership in a model ({method})",
        budget=budget,
        facts=facts,
        notes=notes,
        _exposed=exposed,
        _groups=groups,
    )


def _by_group(scores: np.ndarray, is_member: np.ndarray, group_labels: np.ndarray) -> pd.DataFrame:
    """Tabulate the AUC within each of the largest groups, the most exposed first."""
    rows = []
    for name, _ in Counter(group_labels.tolist()).most_common(_MOST_GROUPS):
        inside, outside = (
            scores[(group_labels == name) & side] for side in (is_member, ~is_member)
        )
        if len(inside) and len(outside):
            risk = Risk(inside, outside)
            rows.append((name, len(inside), risk.auc, *risk.auc_interval))
    groups = pd.DataFrame(rows, columns=["group", "members", "auc", "low", "high"])
    return groups.sort_values("low", ascending=False, ignore_index=True)
