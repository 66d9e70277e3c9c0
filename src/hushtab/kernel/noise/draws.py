"""Every random draw that the Curator makes.

Tests replace this one class, to record draws and to repeat them on neighbouring data. So each draw
is told its request, though the draws here need only its scale.
"""

from fractions import Fraction

import numpy as np

from hushtab.kernel.cells.layout import Layout
from hushtab.kernel.noise.exact_gaussian import discrete_gaussian
from hushtab.kernel.noise.exact_laplace import discrete_laplace, one_laplace
from hushtab.kernel.noise.exponential import choose
from hushtab.kernel.noise.randomness import Stream
from hushtab.kernel.requests.keys import KeyRequest
from hushtab.kernel.requests.linear import ThresholdTest
from hushtab.kernel.requests.protocol import Measurable, Request, Selectable
from hushtab.kernel.requests.scales import Noise
from hushtab.support import progress, threads

_PIECE = 1 << 19


class Draws:
    """Exact draws, each from a fresh stream that the operating system keys."""

    def noisy(self, request: Measurable, exact: np.ndarray, noises: list[Noise]) -> np.ndarray:
        """Overwrite the exact answers with noisy ones.

        The sum is taken modulo 2^64. That is a function of the true sum, so even past the limit
        on rows an overflow could cost accuracy, but never privacy. Only then is it made a float.
        """
        layout = request.layout
        noisy = exact.view(np.float64)

        def add(piece: tuple[Noise, slice | np.ndarray]) -> None:
            noise, cells = piece
            answers = exact[cells] * noise.multiplier
            if noise.cost.is_pure:
                answers += discrete_laplace(Stream(), int(noise.scale), answers.size)
            else:
                answers += discrete_gaussian(Stream(), noise.scale, answers.size)
            noisy[cells] = answers / noise.multiplier
            advance(answers.size)

        pieces = [(noise, cells) for noise in noises for cells in _pieces(layout, noise.tables)]
        with progress.step("Drawing noise", layout.cells) as advance:
            if layout.cells > _PIECE:
                threads.each(add, pieces)
            else:
                for piece in pieces:
                    add(piece)
        return noisy

    def chosen(self, request: Selectable, scores: np.ndarray, rate: Fraction) -> int:
        """Choose an index, with chances in proportion to exp(rate * score)."""
        return choose(Stream(), scores, rate)

    def chosen_each(self, request: Request, scores: np.ndarray, rate: Fraction) -> np.ndarray:
        """Choose in the same way for each row of scores, independently."""
        stream = Stream()
        chosen = np.empty(len(scores), np.int64)
        with progress.step("Choosing in each group", len(scores)) as advance:
            for group, group_scores in enumerate(scores):
                chosen[group] = choose(stream, group_scores, rate)
                advance(1)
        return chosen

    def passing(
        self, request: KeyRequest, weights: dict[str, int], scale: Fraction, threshold: int
    ) -> list[str]:
        """List the values whose weights, with Gaussian noise, pass a threshold: heaviest first."""
        keys = list(weights)
        noisy = np.fromiter(weights.values(), np.int64, len(keys))
        noisy += discrete_gaussian(Stream(), scale, len(keys))
        passed = sorted((-int(noisy[at]), keys[at]) for at in np.flatnonzero(noisy > threshold))
        return [key for _, key in passed]

    def threshold(self, scale: int) -> int:
        """Draw the secret noise on the threshold, for one run of the sparse vector technique."""
        return one_laplace(Stream(), scale)

    def compared(self, request: ThresholdTest, excess: int, scale: int, threshold: int) -> bool:
        """Test whether `excess` plus Laplace noise of twice `scale` reaches the noisy threshold."""
        return excess + one_laplace(Stream(), 2 * scale) >= threshold


def _pieces(layout: Layout, tables: np.ndarray) -> list[slice | np.ndarray]:
    """Split these tables' cells into batches: slices of large tables, indices of small ones."""
    starts, stops = layout.offsets[tables], layout.offsets[tables + 1]
    large = stops - starts >= 4096
    pieces: list[slice | np.ndarray] = [
        slice(at, min(at + _PIECE, stop))
        for start, stop in zip(starts[large].tolist(), stops[large].tolist(), strict=True)
        for at in range(start, stop, _PIECE)
    ]
    small = layout.cells_of(tables[~large])
    return pieces + [small[at : at + _PIECE] for at in range(0, small.size, _PIECE)]
