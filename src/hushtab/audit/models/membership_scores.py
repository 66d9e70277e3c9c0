"""Membership attacks on a model. Most compare it with shadows: models trained on known records."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy import special

from hushtab.audit.arguments import imported
from hushtab.audit.models.outputs import Kind
from hushtab.audit.results.roc import Roc
from hushtab.audit.seeds import generator

_SMOOTHINGS = (1e-15, 1e-6, 1e-3, 5e-3, 0.03, 0.2, 1.0)
_POOLINGS = (2, 20)  # the typical record's variance counts as this many shadows
_Moments = tuple[np.ndarray, np.ndarray]
_OUTLIER = 4  # standard deviations
_DEGREES_OF_FREEDOM = 6  # of Student's t
_REHEARSALS = 6
_MOST_LEARNED = 100_000


@dataclass(frozen=True, eq=False)
class ModelScores:
    """The outputs of the audited model and of its shadow models, for every record.

    `target` is [record, output] and `shadows` is [shadow, record, output]. Output 0 is the "fit" to
    the record's label: a logit, a residual or a loss, as `kind` says. `included[shadow, record]`
    says whether the shadow was trained on the record.
    """

    kind: Kind
    target: np.ndarray
    shadows: np.ndarray
    included: np.ndarray
    labels: np.ndarray | None = None

    def loss(self, fits: np.ndarray) -> np.ndarray:
        """Turn fits into losses, which are lower where the fit is better."""
        if self.kind in ("logit", "decision"):
            return -special.log_expit(fits)
        return fits**2 if self.kind == "residual" else fits

    def smoothed(self, fits: np.ndarray, by: float, signed: bool) -> np.ndarray:
        """Transform fits to be roughly normal. A larger `by` compresses the extremes more.

        Higher means a better fit, except that residuals keep their sign if `signed`.
        """
        if self.kind in ("logit", "decision"):
            return np.log(special.expit(fits) + by) - np.log(special.expit(-fits) + by)
        every = self.shadows[..., 0]
        if self.kind == "loss":
            least = min(every.min(), self.target[:, 0].min(), 0)
            return -np.log(fits - least + by * (every - least).mean() + 1e-300)
        stretched = np.arcsinh(fits / (by * np.abs(every).mean() + 1e-300))
        return stretched if signed else -np.abs(stretched)


def loss_threshold(evidence: ModelScores) -> np.ndarray:
    """Score each record by how low its loss is, as members' losses are (Yeom et al.)."""
    fits = evidence.target[:, 0]
    return fits if evidence.kind in ("logit", "decision") else -evidence.loss(fits)


def attack_model(evidence: ModelScores) -> np.ndarray:
    """Learn from the shadows what a member's outputs look like (Shokri et al.)."""
    people = len(evidence.target)
    labels = (
        np.zeros(people)
        if evidence.labels is None
        else np.unique(evidence.labels, return_inverse=True)[1]
    )
    rows = generator("records to learn from").permutation(evidence.included.size)[:_MOST_LEARNED]
    shadow, person = np.divmod(rows, people)
    learner = imported("sklearn.ensemble", "audit").HistGradientBoostingClassifier(
        max_depth=4, random_state=0
    )
    learner.fit(
        np.column_stack([evidence.shadows[shadow, person], labels[person]]),
        evidence.included[shadow, person],
    )
    return learner.decision_function(np.column_stack([evidence.target, labels]))


def rmia(evidence: ModelScores) -> np.ndarray:
    """Rank records by their likelihood under the model, over that under the shadows (RMIA)."""
    target, shadows = (evidence.loss(x[..., 0]) for x in (evidence.target, evidence.shadows))
    if evidence.kind in ("residual", "loss"):
        least = min(target.min(), shadows.min())
        target, shadows = (
            (x - least) / (np.median(shadows - least) + 1e-300) for x in (target, shadows)
        )
    usual = (
        sum(
            _moments(np.exp(-shadows), side, 0)[0]
            for side in (evidence.included, ~evidence.included)
        )
        / 2
    )
    ratios = (np.exp(-target) + 1e-3) / (usual + 1e-3)
    return np.searchsorted(np.sort(ratios), ratios) / len(ratios)


def lira(evidence: ModelScores, online: bool = True) -> np.ndarray:
    """Score each record by a likelihood ratio of its being a member (LiRA, Carlini et al. 2022).

    The model's fit to the record is compared with the fits of shadow models trained with it, and
    without it. Unless `online`, only the latter are used. The tuning constants are chosen by
    attacking a few of the shadows, whose members are known.
    """
    fits = evidence.shadows[..., 0]
    included = evidence.included
    tried = min(_REHEARSALS, len(fits) // 4)

    def scores(target: np.ndarray, first: int, smoothing: float, pooling: int) -> np.ndarray:
        audited, shadows = (evidence.smoothed(x, smoothing, online) for x in (target, fits[first:]))
        outside = _moments(shadows, ~included[first:], pooling)
        if not online:
            return (audited - outside[0]) / outside[1]
        inside = _moments(shadows, included[first:], pooling)
        return _log_ratios(audited, shadows, included[first:], inside, outside)

    def merit(setting: tuple[float, int]) -> float:
        found = scores(fits[:tried], tried, *setting)
        truth = included[:tried]
        roc = Roc(np.sort(found[truth]), np.sort(found[~truth]))
        return roc.auc + roc.tpr(0.01) / 2

    return scores(evidence.target[:, 0], 0, *max(product(_SMOOTHINGS, _POOLINGS), key=merit))


def _log_ratios(
    target: np.ndarray,
    shadows: np.ndarray,
    included: np.ndarray,
    inside: _Moments,
    outside: _Moments,
) -> np.ndarray:
    """Compute each record's log-likelihood ratio of being a member to not being one.

    Similar records have correlated fits. So the part of each record's deviation that a ridge
    regression on all the other records predicts is removed first.
    """

    def deviations(fits: np.ndarray, chance: np.ndarray) -> np.ndarray:
        return (
            chance * (fits - inside[0]) / inside[1]
            + (1 - chance) * (fits - outside[0]) / outside[1]
        )

    def ratios(shared: np.ndarray | float) -> np.ndarray:
        return _log_density(target, *inside, shared) - _log_density(target, *outside, shared)

    known = deviations(shadows, included)
    gram = known @ known.T
    inverse = np.linalg.solve(gram + (np.trace(gram) / len(gram) + 1e-9) * np.eye(len(gram)), known)
    leverage = (inverse * known).sum(axis=0)
    found = ratios(0)
    for _ in range(2):
        seen = deviations(target, special.expit(found)).clip(-_OUTLIER, _OUTLIER)
        found = ratios((seen @ inverse.T @ known - leverage * seen) / (1 - leverage))
    return found


def _moments(values: np.ndarray, used: np.ndarray, pooling: int) -> _Moments:
    """Estimate each record's mean and standard deviation over the shadows that `used` marks.

    Variances are shrunk towards the median record's, which counts as `pooling` shadows. A record
    with no marked shadow takes its mean from all of them.
    """
    counts = used.sum(axis=0)
    mean = np.where(
        counts > 0, (values * used).sum(axis=0) / np.maximum(counts, 1), values.mean(axis=0)
    )
    squares = ((values - mean) ** 2 * used).sum(axis=0)
    freedom = np.maximum(counts - 1, 0)
    typical = np.median(squares / np.maximum(freedom, 1)) + 1e-4 * values.var() + 1e-200
    return mean, np.sqrt((squares + pooling * typical) / np.maximum(freedom + pooling, 1))


def _log_density(
    values: np.ndarray, mean: np.ndarray, spread: np.ndarray, shared: np.ndarray | float
) -> np.ndarray:
    return -np.log(spread) - (_DEGREES_OF_FREEDOM + 1) / 2 * np.log1p(
        ((values - mean) / spread - shared) ** 2 / _DEGREES_OF_FREEDOM
    )


ATTACKS: dict[str, Callable[[ModelScores], np.ndarray]] = {
    "loss": loss_threshold,
    "shadow": attack_model,
    "lira": lira,
    "lira-offline": lambda evidence: lira(evidence, online=False),
    "rmia": rmia,
}
