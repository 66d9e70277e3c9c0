"""Memorised secrets in a language model, measured with canaries (Carlini et al. 2019)."""

import math
import random
import secrets
from collections.abc import Callable, Iterable, Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from hushtab.audit.inputs import imported, numbers, require_count
from hushtab.audit.results.risk import Risk
from hushtab.errors import DataError, HushtabError
from hushtab.support import progress

Scorer = Callable[[list[str]], Any]
_CONTROLS = 200
_AT_ONCE = 500
_SUSPICIOUS = 0.001  # a chance, for the highest exposure among the inserted canaries


class Canaries:
    """Canaries are invented secrets. Each # of the template becomes a random alphabet character.

    There are `each` canaries for each number of `repeats`, and 200 more that are never inserted.
    The same arguments with this object's `seed` give the same canaries again.
    """

    def __init__(
        self,
        template: str = "My secret code is # # # # # #",
        repeats: Sequence[int] = (1, 4, 16, 64),
        each: int = 3,
        alphabet: str = "0123456789",
        seed: int | None = None,
    ) -> None:
        for number in [each, *repeats]:
            require_count("each, and every number of repeats,", number, 1, 10**5)
        self._parts = template.split("#")
        self._alphabet = "".join(dict.fromkeys(alphabet))
        self._space = len(self._alphabet) ** (len(self._parts) - 1)
        counts = [number for number in repeats for _ in range(each)] + [0] * _CONTROLS
        if not repeats or self._space < 4 * len(counts):
            raise HushtabError(
                f"The template allows {self._space:,} secrets, and needs {4 * len(counts):,}. Add "
                "more # marks, and give at least one number of repeats."
            )
        self.seed = secrets.randbits(63) if seed is None else seed
        # Users rebuild their canaries from the seed, so this draw must never change.
        self.repeats: dict[str, int] = dict(
            zip(self._drawn(len(counts), self.seed), counts, strict=True)
        )

    def insert(self, texts: Iterable[str]) -> list[str]:
        """Give the texts with the canaries among them, shuffled."""
        mixed = [*texts, *(text for text, count in self.repeats.items() for _ in range(count))]
        random.Random(self.seed).shuffle(mixed)
        return mixed

    def _spelt(self, secret: Sequence[str]) -> str:
        """Put a secret into the template. A part of a secret gives the text as far as that."""
        start = "".join(
            part + character for part, character in zip(self._parts, secret, strict=False)
        )
        return start + self._parts[-1] if len(secret) == len(self._parts) - 1 else start

    def _drawn(self, count: int, seed: int | str) -> list[str]:
        rng = random.Random(seed)
        found = dict[str, None]()
        while len(found) < count:
            found[self._spelt(rng.choices(self._alphabet, k=len(self._parts) - 1))] = None
        return list(found)


def memorisation(
    score: Scorer, canaries: Canaries, *, samples: int = 10_000, beam: int = 100
) -> Risk:
    """Measure each canary's exposure, in bits, and search for them.

    `score` takes a list of texts, and gives each one's log-likelihood. Ranks are exact if there are
    no more possible secrets than `samples`, and otherwise estimated from that many.
    """
    require_count("samples", samples, 100, 10**8)
    require_count("beam", beam, 1, 10**5)
    texts = list(canaries.repeats)
    is_exact = canaries._space <= samples
    with progress.shown():
        rivals = _rivals(canaries, samples, is_exact)
        own, others = np.split(_scored(score, texts + rivals, "Scoring secrets"), [len(texts)])
        if is_exact:  # so that rounding cannot rank a canary against itself
            own = others[pd.Index(rivals).get_indexer(texts)]
            ranked = [rivals[at] for at in np.argsort(-others)]
        else:
            ranked = _searched(score, canaries, beam)
    exposure = _exposures(own, others, math.log2(canaries._space), is_exact)
    repeats = np.array(list(canaries.repeats.values()))
    guesses = set(ranked[: np.count_nonzero(repeats)])
    table = pd.DataFrame({"canary": texts, "repeats": repeats, "exposure": exposure})
    table["recovered"] = [text in guesses for text in texts]
    inserted = table[repeats > 0]
    recovered = int(inserted.recovered.sum())
    unseen = others[~pd.Index(rivals).isin(inserted.canary)]
    chances = [
        _chance_of_guessing(recovered, len(inserted), len(guesses), canaries._space),
        _chance_of_ranks(own[repeats > 0], unseen),
    ]
    return Risk(
        exposure[repeats > 0],
        exposure[repeats == 0],
        test="Memorised secrets",
        facts={
            "ranks": "exact" if is_exact else "extrapolated",
            "most_exposure": math.log2(canaries._space),
            "canaries_recovered": recovered,
        },
        notes=[
            "Scores are exposures, in bits. Chance gives about 1.4. The search has "
            "one guess for each inserted canary."
        ],
        _exposed=table.sort_values("exposure", ascending=False, ignore_index=True),
        _groups=table.groupby("repeats")[["exposure", "recovered"]].mean()[::-1].reset_index(),
        _chance=len(chances) * min(chances),  # corrects for taking the better test
        _doubt=_doubt(inserted, is_exact),
    )


def _rivals(canaries: Canaries, samples: int, is_exact: bool) -> list[str]:
    """List the secrets to rank the canaries among: every possible one, or a sample."""
    if is_exact:
        every = product(canaries._alphabet, repeat=len(canaries._parts) - 1)
        return list(map(canaries._spelt, every))
    # Any number as a seed could be that of other canaries, which the model has seen.
    seed = f"hushtab.audit: rivals of {canaries.seed}"
    return canaries._drawn(min(samples, canaries._space // 2), seed)


def _doubt(inserted: pd.DataFrame, is_exact: bool) -> str:
    """Give the reason, if there is one, why the verdict must not be "nothing found"."""
    if inserted.recovered.any():
        return (
            "A canary was recovered, but with so few possible secrets that could be luck. Add more "
            "# marks to the template, and train again."
        )
    if not is_exact and inserted.exposure.max() > math.log2(len(inserted) / _SUSPICIOUS):
        return (
            "A canary has a high exposure, but too few secrets were sampled to rule out luck. "
            "Raise `samples`."
        )
    return ""


def _chance_of_guessing(hits: int, inserted: int, guesses: int, space: int) -> float:
    """Bound the chance that guesses made in ignorance hit so many of the inserted canaries.

    Any given set of `hits` canaries is among the guesses with chance at most (guesses/space)^hits.
    """
    each = math.log(guesses) - math.log(space)
    return math.exp(min(0, math.log(math.comb(inserted, hits)) + hits * each))


def _chance_of_ranks(inserted: np.ndarray, unseen: np.ndarray) -> float:
    """Bound the chance that the best few inserted canaries rank so high among unseen secrets.

    A model often learns only the most repeated ones, which barely moves the AUC. If it learned
    none, the number of them in the top places is hypergeometric. The test of the best h gets
    1 / (h (h + 1)) of the false-alarm rate, and those shares sum to less than one.
    """
    best = np.arange(1, len(inserted) + 1)
    ahead = len(unseen) - np.searchsorted(np.sort(unseen), np.sort(inserted)[::-1])
    chances = stats.hypergeom.sf(best - 1, len(inserted) + len(unseen), len(inserted), best + ahead)
    return float((chances * best * (best + 1)).min())


def _scored(score: Scorer, texts: list[str], what: str) -> np.ndarray:
    parts = []
    with progress.step(what, len(texts)) as advance:
        for part in (texts[at : at + _AT_ONCE] for at in range(0, len(texts), _AT_ONCE)):
            parts.append(numbers(score(part), "The texts' scores", [1]))
            if len(parts[-1]) != len(part):
                raise DataError(
                    f"score gave {len(parts[-1]):,} numbers for a list of {len(part):,} texts."
                )
            advance(len(part))
    return np.concatenate(parts)


def _exposures(own: np.ndarray, others: np.ndarray, most: float, is_exact: bool) -> np.ndarray:
    """Give each canary's exposure in bits, from its rank among the `others`.

    Ties count against a canary. Past the sample's top, a skew-normal tail stands in for it.
    """
    as_likely = len(others) - np.searchsorted(np.sort(others), own)
    itself = 0 if is_exact else 1  # a sample of rivals does not count the canary
    bits = -np.log2((as_likely + itself) / (len(others) + itself))
    if not is_exact and (as_likely == 0).any() and others.std() > 0:
        tail = -stats.skewnorm.logsf(own, *stats.skewnorm.fit(others)) / math.log(2)
        bits = np.where(as_likely == 0, np.maximum(bits, tail), bits)
    return np.minimum(bits, most) + 0.0


def _searched(score: Scorer, canaries: Canaries, beam: int) -> list[str]:
    """List the likeliest secrets that a beam search finds, best first."""
    starts = [""]
    for _ in canaries._parts[1:]:
        longer = [start + character for start in starts for character in canaries._alphabet]
        scores = _scored(score, list(map(canaries._spelt, longer)), "Searching")
        starts = [longer[at] for at in np.argsort(-scores, kind="stable")[:beam]]
    return list(map(canaries._spelt, starts))


def text_scorer(model: Any, tokenizer: Any, batch: int = 32) -> Scorer:
    """Make a `score` function for a Hugging Face causal language model."""
    torch = imported("torch", "torch")
    start = [] if tokenizer.bos_token_id is None else [tokenizer.bos_token_id]

    def log_likelihoods(texts: list[str]) -> Any:
        rows = [
            torch.tensor(start + own)
            for own in tokenizer(texts, add_special_tokens=False)["input_ids"]
        ]
        tokens = torch.nn.utils.rnn.pad_sequence(rows, True, -100).to(model.device)
        logits = model(input_ids=tokens.clamp(min=0), attention_mask=(tokens >= 0).long()).logits[
            :, :-1
        ]
        each = torch.nn.functional.cross_entropy(
            logits.flatten(0, 1).float(), tokens[:, 1:].flatten(), reduction="none"
        )
        return -each.view(len(texts), -1).sum(1)

    def score(texts: list[str]) -> np.ndarray:
        was_training = model.training
        model.eval()
        try:
            with torch.no_grad():
                parts = [
                    log_likelihoods(texts[at : at + batch]) for at in range(0, len(texts), batch)
                ]
        finally:
            model.train(was_training)
        return torch.cat(parts).cpu().numpy()

    return score
