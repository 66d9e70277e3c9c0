"""Looking for canaries in the gradients of plain PyTorch optimizers, which add no noise."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

_WIDEST_WATCHED = 200  # with more features, the final model remembers enough
_MOST_STEPS = 20_000


class InputTraces:
    """Looks for each input canary in the gradients that PyTorch's own optimizers are given.

    A record adds a multiple of its features to each row of the first layer's gradient. Unless it is
    clipped and hidden by noise, a record with large features stands out.
    """

    def __init__(self, rows: np.ndarray) -> None:
        self._rows = rows / np.linalg.norm(rows, axis=1, keepdims=True)
        self._scores = np.zeros(len(rows))
        self._weight: Any = None
        self._last: Any = None
        self._steps = 0

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Inspect every optimizer step that is taken within this context."""
        if find_spec("torch") is None or self._rows.shape[1] > _WIDEST_WATCHED:
            yield
            return
        with import_module("torch.optim.optimizer").register_optimizer_step_post_hook(self._see):
            yield

    def _see(self, optimizer: Any, *_: object) -> None:
        weights = [weight for group in optimizer.param_groups for weight in group["params"]]
        first = weights[0]
        is_plain = type(optimizer).__module__.startswith("torch.optim")  # others may add noise
        if not is_plain or first.grad is None or first.shape[1:] != self._rows.shape[1:]:
            return
        if first is not self._weight:
            self._weight, self._steps = first, 0
            self._scores[:] = 0
        self._last = first.detach().clone()
        self._steps += 1
        gradient = first.grad.double().cpu().numpy()
        if self._steps <= _MOST_STEPS and np.isfinite(gradient).all() and gradient.any():
            gram = gradient.T @ gradient
            gram += 1e-9 * np.trace(gram) * np.eye(len(gram))
            held = 1 / (self._rows * np.linalg.solve(gram, self._rows.T).T).sum(axis=1)
            self._scores = np.maximum(self._scores, held / np.median(held))

    def scores_for(self, model: Any) -> np.ndarray | None:
        """Return the scores, or None unless the watched steps alone made this model."""
        if self._weight is None or not hasattr(model, "parameters"):
            return None
        now = next((weight for weight in model.parameters() if weight is self._weight), None)
        is_same = now is not None and now.nan_to_num().equal(self._last.nan_to_num())
        return self._scores if is_same else None
