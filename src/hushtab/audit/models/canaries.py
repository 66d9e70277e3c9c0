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

from hushtab.audit.arguments import imported, numbers, require_count
from hushtab.audit.results.risk import Risk
from hushtab.errors import DataError, HushtabError
from hushtab.support import progress

Scorer = Callable[[list[str]], Any]
_CONTROLS = 200
_AT_ONCE = 500
_SUSPICIOUS = 0.001  # the false-alarm rate for the highest exposure among the inserted canaries


class Canaries:
    """Invented secrets to plant in a language model's training texts, to see if it memorises them.

    Another 200 are made and never inserted, as a control.

    Args:
        template: The text of a secret. Each # becomes a random character.
        repeats: How many times a canary is inserted, for each group of canaries.
        each: The number of canaries in each group.
        alphabet: The characters that may replace a #.
        seed: The same arguments with this object's `seed` give the same canaries again.

    Example:
        >>> canaries = hushtab.audit.Canaries("PIN ####", repeats=[1, 4], each=2)
        >>> len(canaries.insert(["a real text"]))
        11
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
        """Return the texts with the canaries among them, shuffled."""
        mixed = [*texts, *(text for text, count in self.repeats.items() for _ in range(count))]
        random.Random(self.seed).shuffle(mixed)
        return mixed

    def _spelt(self, secret: Sequence[str]) -> str:
        """Fill the template with a secret. Given only its first characters, stop after those."""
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
    """Measure how far a language model has memorised each canary, and try to extract them.

    A canary's exposure is minus log2 of the share of possible secrets that are at least as likely.

    Args:
        score: A function from a list of texts to each one's log-likelihood under the model.
        canaries: The `Canaries` that were inserted into the training texts.
        samples: Ranks are exact if there are no more possible secrets than this, and are otherwise
            estimated from this many.
        beam: The width of the beam search that tries to extract the secrets.

    Example:
        >>> canaries = hushtab.audit.Canaries("PIN ####", seed=0)
        >>> learned = canaries.insert([])  # a "model" that only counts the texts that it saw
        >>> risk = hushtab.audit.memorisation(lambda texts: [*map(learned.count, texts)], canaries)
        >>> risk.facts["canaries_recovered"]
        12
    """
    require_count("samples", samples, 100, 10**8)
    require_count("beam", beam, 1, 10**5)
    texts = list(canaries.repeats)
    is_exact = canaries._space <= samples
    with progress.shown():
        rivals = _rivals(canaries, samples, is_exact)
        canary_scores, rival_scores = np.split(
            _scored(score, texts + rivals, "Scoring secrets"), [len(texts)]
        )
        if is_exact:  # so that rounding cannot rank a canary against itself
            canary_scores = rival_scores[pd.Index(rivals).get_indexer(texts)]
            ranked = [rivals[at] for at in np.argsort(-rival_scores)]
        else:
            ranked = _searched(score, canaries, beam)
    exposure = _exposures(canary_scores, rival_scores, math.log2(canaries._space), is_exact)
    repeats = np.array(list(canaries.repeats.values()))
    guesses = set(ranked[: np.count_nonzero(repeats)])
    table = pd.DataFrame({"canary": texts, "repeats": repeats, "exposure": exposure})
    table["recovered"] = [text in guesses for text in texts]
    inserted = table[repeats > 0]
    recovered = int(inserted.recovered.sum())
    unseen = rival_scores[~pd.Index(rivals).isin(inserted.canary)]
    chances = [
        _chance_of_guessing(recovered, len(inserted), len(guesses), canaries._space),
        _chance_of_ranks(canary_scores[repeats > 0], unseen),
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
    # The seed is text, since any number could be the seed of other canaries that the model has
    # seen.
    seed = f"hushtab.audit: rivals of {canaries.seed}"
    return canaries._drawn(min(samples, canaries._space // 2), seed)


def _doubt(inserted: pd.DataFrame, is_exact: bool) -> str:
    """Explain why finding no leak would be inconclusive, or return "" if it would not."""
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


def _exposures(scores: np.ndarray, rivals: np.ndarray, most: float, is_exact: bool) -> np.ndarray:
    """Compute each canary's exposure in bits, from the rank of its score among the `rivals`.

    Ties lower the exposure. Above the best sampled rival, a fitted skew-normal tail gives the rank.
    """
    as_likely = len(rivals) - np.searchsorted(np.sort(rivals), scores)
    itself = 0 if is_exact else 1  # a sample of rivals does not count the canary
    bits = -np.log2((as_likely + itself) / (len(rivals) + itself))
    if not is_exact and (as_likely == 0).any() and rivals.std() > 0:
        tail = -stats.skewnorm.logsf(scores, *stats.skewnorm.fit(rivals)) / math.log(2)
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
    """Make the `score` function that `memorisation` needs, for a Hugging Face language model.

    Args:
        model: A causal language model.
        tokenizer: Its tokenizer.
        batch: The number of texts to score at once.

    Example:
        >>> from transformers import ByT5Tokenizer, GPT2Config, GPT2LMHeadModel
        >>> model = GPT2LMHeadModel(GPT2Config(vocab_size=384, n_embd=8, n_layer=1, n_head=1))
        >>> score = hushtab.audit.text_scorer(model, ByT5Tokenizer())
        >>> score(["PIN 1234", "PIN 9999"]).shape
        (2,)
    """
    torch = imported("torch", "torch")
    start = [] if tokenizer.bos_token_id is None else [tokenizer.bos_token_id]

    def log_likelihoods(texts: list[str]) -> Any:
        rows = [
            torch.tensor(start + ids)
            for ids in tokenizer(texts, add_special_tokens=False)["input_ids"]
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
