"""Membership inference on a trained model, or on a table of its losses."""

import os
import warnings
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from hushtab import limits
from hushtab.audit.inputs import (
    StatedBudget,
    guarantee_from,
    numbers,
    require_apart,
    require_choice,
    require_count,
)
from hushtab.audit.models import outputs
from hushtab.audit.models.attacks import ATTACKS, ModelScores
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

    Shadows are clones of a scikit-learn model, or else whatever `train(X, y)` returns. `groups`
    labels the members and the non-members; by default a classifier's groups are its classes.
    """
    require_choice("method", method, ATTACKS)
    guarantee = guarantee_from(budget)
    count, x, y = _pooled(members, nonmembers)
    kind, target = outputs.observed(model, x, y)
    numbers(target[:, 0], "The model's scores", [1])
    is_member = np.arange(len(target)) < count
    labels = None if kind == "residual" else np.asarray(y).ravel()
    named = labels if groups is None else np.concatenate([np.asarray(own) for own in groups])
    if groups is not None and [len(own) for own in groups] != [count, len(target) - count]:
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
            ModelScores(kind, target, scores, included, labels), method, is_member, named, guarantee
        )


def _pooled(members: Any, nonmembers: Any) -> tuple[int, Any, Any]:
    for name, own in {"members": members, "nonmembers": nonmembers}.items():
        if not isinstance(own, tuple | list) or len(own) != 2:
            raise DataError(f"{name} must be a pair (X, y).")
        rows = own[0].shape[0] if hasattr(own[0], "shape") else len(own[0])
        if rows != len(own[1]) or rows < 2:
            raise DataError(
                f"{name} has {rows:,} records and {len(own[1]):,} labels. It needs as "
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
    """Test membership from a CSV file or frame with a row for each record, from any framework.

    It needs `member` (1 or 0) and `loss`. Shadow k adds `member_k` and `loss_k`; with those the
    default method is "lira". `group` is optional.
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
    named = frame["group"].to_numpy() if "group" in frame else None
    return _risk(evidence, method, flags[0] == 1, named, budget)


def _risk(
    evidence: ModelScores,
    method: str,
    is_member: np.ndarray,
    named: np.ndarray | None,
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
    if named is not None:
        named = np.asarray(named, str)
        exposed["group"] = named[exposed["row"]]
        groups = _by_group(scores, is_member, named)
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


def _by_group(scores: np.ndarray, is_member: np.ndarray, named: np.ndarray) -> pd.DataFrame:
    """Give the AUC within each of the largest groups, the most exposed first."""
    rows = []
    for name, _ in Counter(named.tolist()).most_common(_MOST_GROUPS):
        inside, outside = (scores[(named == name) & side] for side in (is_member, ~is_member))
        if len(inside) and len(outside):
            own = Risk(inside, outside)
            rows.append((name, len(inside), own.auc, *own.auc_interval))
    groups = pd.DataFrame(rows, columns=["group", "members", "auc", "low", "high"])
    return groups.sort_values("low", ascending=False, ignore_index=True)
