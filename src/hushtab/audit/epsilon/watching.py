"""Watching the steps of training in PyTorch, which the accounting of DP-SGD covers too.

Each watcher is a context. It does nothing unless the training turns out to be of its kind.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import Any
from unittest import mock

import numpy as np

_LOUDNESS = 100  # of a gradient canary, over the clipping bound, so that clipping is tested too
_MOST_OF_A_LAYER = 0.5
_WIDEST_WATCHED = 200  # with more features, the final model remembers enough
_MOST_STEPS = 20_000


class GradientCanaries:
    """Made-up records for Opacus. Each one's gradient is all on one weight, which no other has.

    An included one joins each batch with the chance that a real record does, before clipping
    (Nasr et al. 2023). Its score is read from the noisy gradients alone.
    """

    def __init__(self, included: np.ndarray, records: int, rng: np.random.Generator) -> None:
        self.included = included
        self.scores: np.ndarray | None = None
        self._records = records
        self._rng = rng
        self._weight: Any = None
        self._places = np.empty(0, np.int64)

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Take part in each step of the first of Opacus's optimizers to run."""
        if find_spec("opacus") is None:
            yield
            return
        optimizers = import_module("opacus.optimizers")
        usual = optimizers.DPOptimizer.pre_step

        def pre_step(optimizer: Any, *arguments: Any, **keywords: Any) -> Any:
            is_joined = self._join(optimizer)
            is_stepping = usual(optimizer, *arguments, **keywords)
            if is_joined and is_stepping:
                self._score(optimizer.noise_multiplier)
            return is_stepping

        with mock.patch.object(optimizers.DPOptimizer, "pre_step", pre_step):
            yield

    def _join(self, optimizer: Any) -> bool:
        """Add this step's canaries to the gradients of the batch's records."""
        torch = import_module("torch")
        weights = optimizer.params
        if not weights or not all(
            torch.is_tensor(getattr(w, "grad_sample", None)) for w in weights
        ):
            return False
        if self._weight is None:
            self._weight = max(weights, key=lambda own: own.numel())
            count = min(len(self.included), max(1, int(_MOST_OF_A_LAYER * self._weight.numel())))
            self.included = self.included[:count]
            self._places = self._rng.choice(self._weight.numel(), count, replace=False)
        if not any(own is self._weight for own in weights):
            return False
        batch = len(self._weight.grad_sample)
        is_drawn = self._rng.random(len(self._places)) < batch / self._records
        drawn = self._places[self.included & is_drawn]
        for own in weights:
            more = own.grad_sample.new_zeros((len(drawn), *own.shape))
            own.grad_sample = torch.cat([own.grad_sample, more])
        flat = self._weight.grad_sample.reshape(batch + len(drawn), self._weight.numel())
        flat[:batch, self._places] = 0
        flat[np.arange(batch, len(flat)), drawn] = _LOUDNESS * float(optimizer.max_grad_norm)
        self._weight.grad_sample = flat.reshape(self._weight.grad_sample.shape)
        return True

    def _score(self, noise_multiplier: float) -> None:
        """Add each canary's evidence from one noisy gradient, in units of its noise."""
        seen = np.nan_to_num(self._weight.grad.flatten()[self._places].double().cpu().numpy())
        noise = np.sqrt(np.mean(np.minimum(seen, 0) ** 2) * 2)  # canaries only ever add
        evidence = np.minimum(seen / (noise + 1e-30), 1e3) / np.clip(noise_multiplier, 0.5, 1e3)
        self.scores = np.logaddexp(0, evidence - 2) + (0 if self.scores is None else self.scores)


class InputTraces:
    """Looks for each input canary in the gradients that PyTorch's own optimizers are given.

    A record adds a multiple of its own features to each row of the first layer's gradient. Unless
    it is clipped and hidden by noise, a loud one stands out.
    """

    def __init__(self, rows: np.ndarray) -> None:
        self._rows = rows / np.linalg.norm(rows, axis=1, keepdims=True)
        self._scores = np.zeros(len(rows))
        self._weight: Any = None
        self._last: Any = None
        self._steps = 0

    @contextmanager
    def watching(self) -> Iterator[None]:
        """See each step of the optimizers."""
        if find_spec("torch") is None or self._rows.shape[1] > _WIDEST_WATCHED:
            yield
            return
        with import_module("torch.optim.optimizer").register_optimizer_step_post_hook(self._see):
            yield

    def _see(self, optimizer: Any, *_: object) -> None:
        weights = [own for group in optimizer.param_groups for own in group["params"]]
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
        """Give the scores if those steps made this very model, with no noise added afterwards."""
        if self._weight is None or not hasattr(model, "parameters"):
            return None
        now = next((own for own in model.parameters() if own is self._weight), None)
        is_same = now is not None and now.nan_to_num().equal(self._last.nan_to_num())
        return self._scores if is_same else None
