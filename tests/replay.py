"""The replay test: record a release, replay its noisy answers on a neighbour, and compare."""

import dataclasses
import tempfile
import warnings
from fractions import Fraction
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np

import hushtab
from hushtab.core.curator import Curator
from hushtab.releases.release import Release


def described(value):
    """A request as plain values that can be compared."""
    if dataclasses.is_dataclass(value):
        return [described(getattr(value, field.name)) for field in dataclasses.fields(value)]
    if hasattr(value, "indptr"):
        return described([value.data, value.indices, value.indptr])
    if isinstance(value, tuple | list):
        return [described(item) for item in value]
    return value.tolist() if isinstance(value, np.ndarray) else value


class Recorder(Curator):
    def __init__(self, *arguments, log, **keywords):
        super().__init__(*arguments, **keywords)
        self.log = log

    def measure(self, query):
        self.request = described(query)
        return super().measure(query)

    def select(self, selection):
        self.request = described(selection)
        return super().select(selection)

    def exceeds(self, comparison):
        self.request = described(comparison)
        return super().exceeds(comparison)

    def _charge(self, cost, pure):
        super()._charge(cost, pure)
        self.charged = cost

    def _compared(self, excess, scale, run):
        above = super()._compared(excess, scale, run)
        self.log.append(([self.request, scale, self.remaining], excess, above))
        return above

    def _noisy(self, exact, layout, noises):
        true = exact.copy()
        noisy = super()._noisy(exact, layout, noises)
        self.log.append((described([self.request, self.charged, noises]), true, noisy.copy()))
        return noisy

    def _chosen(self, scores, rate):
        chosen = super()._chosen(scores, rate)
        self.log.append(([self.request, self.charged, rate], scores, chosen))
        return chosen


class Replayer(Recorder):
    def _next(self, request):
        assert self.log, "the neighbour made an extra call"
        recorded, true, answer = self.log.pop(0)
        assert described(request) == recorded, "the neighbour made a different call"
        return true, answer

    def _noisy(self, exact, layout, noises):
        true, noisy = self._next([self.request, self.charged, noises])
        moves = np.abs(exact - true).astype(object) ** (1 if self._pure else 2)
        moved = np.add.reduceat(moves, layout.offsets[:-1])
        cost = Fraction(0)
        for noise in noises:
            for table in noise.tables:
                rate = noise.multiplier / noise.scale
                own = moved[table] * (rate if self._pure else rate**2 / 2)
                assert noise.pure == self._pure
                assert own <= noise.cost, "an answer moved by more than its sensitivity"
                cost += noise.cost
        assert cost <= self.charged, "the noise costs more than was charged"
        return noisy

    def _chosen(self, scores, rate):
        true, chosen = self._next([self.request, self.charged, rate])
        epsilon = 2 * rate * int(np.abs(scores - true).max())
        cost = epsilon if self._pure else epsilon**2 / 8
        assert cost <= self.charged, "a score moved by more than its sensitivity"
        return chosen

    def _compared(self, excess, scale, run):
        true, above = self._next([self.request, scale, self.remaining])
        assert 2 * abs(excess - true) <= run.epsilon * scale, (
            "an error moved by more than its sensitivity"
        )
        return above


def _files(spec, data, mechanism, curator, log):
    with (
        mock.patch("hushtab.workflows.releasing.Curator", partial(curator, log=log)),
        warnings.catch_warnings(action="ignore", category=hushtab.ConfidentialWarning),
        tempfile.TemporaryDirectory() as folder,
    ):
        contents = hushtab.release(spec, data, mechanism)._contents
        out = Path(folder) / "out"
        Release(dataclasses.replace(contents, created="")).save(out)
        return {p.relative_to(out): p.read_bytes() for p in out.rglob("*") if p.is_file()}


def assert_replays(spec, data, neighbour, mechanism):
    log = []
    recorded = _files(spec, data, mechanism, Recorder, log)
    assert log, "the mechanism asked for nothing"
    replayed = _files(spec, neighbour, mechanism, Replayer, log)
    assert not log, "the neighbour made fewer calls"
    assert replayed == recorded, "the output differs"
