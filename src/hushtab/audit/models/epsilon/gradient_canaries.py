"""Made-up records that take part in each step of Opacus's DP-SGD."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

# A canary's gradient norm as a multiple of the clipping bound, so that clipping is tested.
_CANARY_SCALE = 100
_MOST_OF_A_LAYER = 0.5


class _GhostClipping(NamedTuple):
    """One batch under ghost clipping, in which Opacus never forms per-record gradients.

    It holds the model's weights, the batch's size, and the norm of a canary's gradient once
    clipped.
    """

    weights: list[Any]
    batch: int
    clipped: float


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
        self._ghost: _GhostClipping | None = None
        self._due: Any = None  # the optimizer that is about to apply a watched gradient
        self._missed: dict[str, None] = {}

    @property
    def doubt(self) -> str:
        """Why finding no leak would mean little, or "" if the canaries joined every step."""
        if self.scores is not None and not self._missed:
            return ""
        steps = f"some steps of {', '.join(self._missed)}" if self._missed else "the training"
        return (
            f"Gradient canaries could not join {steps}, so missing noise could go unseen. They "
            "join one Opacus optimizer, with per-sample gradients or ghost clipping at a fixed "
            'bound, in the calling process. For other training, try method="poisoning".'
        )

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Take part in each step of the first of Opacus's optimizers to run, and note any other."""
        with ExitStack() as hooks:
            if find_spec("opacus") is not None:
                optimizers = import_module("opacus.optimizers")
                ghost = import_module("opacus.grad_sample").GradSampleModuleFastGradientClipping
                for kind, name, watcher in (
                    (optimizers.DPOptimizer, "pre_step", self._per_sample_step),
                    (optimizers.DPOptimizerFastGradientClipping, "pre_step", self._ghost_step),
                    (ghost, "get_clipping_coef", self._ghost_clipping),
                ):
                    hooks.enter_context(_wrapped(kind, name, watcher))
                register = import_module("torch.optim.optimizer").register_optimizer_step_post_hook
                hooks.enter_context(register(self._note_step))
            yield

    def _note_step(self, optimizer: Any, *_: object) -> None:
        if optimizer is not self._due:
            self._missed[type(optimizer).__name__] = None
        self._due = None

    def _per_sample_step(self, optimizer: Any, step: Callable[[], Any]) -> Any:
        """Add this step's canaries to the gradients of the batch's records."""
        torch = import_module("torch")
        weights = optimizer.params
        has_samples = all(torch.is_tensor(getattr(w, "grad_sample", None)) for w in weights)
        if not has_samples or not self._is_among(weights):
            return step()
        batch = len(self._weight.grad_sample)
        drawn = self._drawn(batch)
        for weight in weights:
            more = weight.grad_sample.new_zeros((len(drawn), *weight.shape))
            weight.grad_sample = torch.cat([weight.grad_sample, more])
        flat = self._weight.grad_sample.reshape(batch + len(drawn), self._weight.numel())
        flat[:batch, self._places] = 0
        flat[np.arange(batch, len(flat)), drawn] = _CANARY_SCALE * float(optimizer.max_grad_norm)
        self._weight.grad_sample = flat.reshape(self._weight.grad_sample.shape)
        return self._scored(optimizer, step)

    def _ghost_clipping(self, module: Any, factors_of: Callable[[], Any]) -> Any:
        """Ask the module how it would clip a canary, as it only ever sees a gradient's norm."""
        factors = factors_of()
        norm = _CANARY_SCALE * float(module.max_grad_norm)
        with mock.patch.object(
            module, "get_norm_sample", return_value=factors.new_full((1,), norm)
        ):
            clipped = norm * float(factors_of().flatten()[0])
        self._ghost = _GhostClipping(module.trainable_parameters, len(factors), clipped)
        return factors

    def _ghost_step(self, optimizer: Any, step: Callable[[], Any]) -> Any:
        """Add this step's canaries, clipped, to the sum of the batch's clipped gradients."""
        ghost, self._ghost = self._ghost, None
        if ghost is None or not self._is_among(optimizer.params):
            return step()
        if self._weight.grad is None or not self._is_among(ghost.weights):
            return step()
        flat = self._weight.grad.detach().flatten()
        flat[self._places] = 0
        flat[self._drawn(ghost.batch)] = ghost.clipped
        self._weight.grad = flat.reshape(self._weight.shape)
        return self._scored(optimizer, step)

    def _is_among(self, weights: list[Any]) -> bool:
        """Say whether the canaries' layer is one of these. The first call chooses it."""
        if self._weight is None and weights:
            self._weight = max(weights, key=lambda weight: weight.numel())
            count = min(len(self.included), max(1, int(_MOST_OF_A_LAYER * self._weight.numel())))
            self.included = self.included[:count]
            self._places = self._rng.choice(self._weight.numel(), count, replace=False)
        return any(weight is self._weight for weight in weights)

    def _drawn(self, batch: int) -> np.ndarray:
        """Sample the canaries that join a batch of this size, and return their weights' indices."""
        is_drawn = self._rng.random(len(self._places)) < batch / self._records
        return self._places[self.included & is_drawn]

    def _scored(self, optimizer: Any, step: Callable[[], Any]) -> Any:
        """Take the step, and add each canary's evidence from its gradient, in units of noise."""
        if is_stepping := step():
            seen = np.nan_to_num(self._weight.grad.flatten()[self._places].double().cpu().numpy())
            noise = np.sqrt(np.mean(np.minimum(seen, 0) ** 2) * 2)  # canaries only ever add
            multiplier = np.clip(optimizer.noise_multiplier, 0.5, 1e3)
            evidence = np.logaddexp(0, np.minimum(seen / (noise + 1e-30), 1e3) / multiplier - 2)
            self.scores = evidence + (0 if self.scores is None else self.scores)
            self._due = optimizer.original_optimizer
        return is_stepping


def _wrapped(kind: type, name: str, watcher: Callable[[Any, Callable[[], Any]], Any]) -> Any:
    """Patch a method, within a context, to call `watcher(instance, original_call)` instead."""
    owner = next(base for base in kind.__mro__ if name in vars(base))
    usual = getattr(owner, name)

    def method(instance: Any, *arguments: Any, **keywords: Any) -> Any:
        return watcher(instance, lambda: usual(instance, *arguments, **keywords))

    return mock.patch.object(owner, name, method)
