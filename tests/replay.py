"""The replay test: record a release, replay its noisy answers on a neighbour, and compare."""

import dataclasses
import tempfile
import warnings
from fractions import Fraction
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
    if isinstance(value, tuple | list):
        return [described(item) for item in value]
    return value.tolist() if isinstance(value, np.ndarray) else value


class Recorder(Curator):
    def __init__(self, rows, budget, log):
        super().__init__(rows, budget)
        self.log = log

    def measure(self, query):
        self.request = described(query)
        return super().measure(query)

    def select(self, selection):
        self.request = described(selection)
        return super().select(selection)

    def _charge(self, rho):
        super()._charge(rho)
        self.charged = rho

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
        squares = np.add.reduceat((exact - true).astype(object) ** 2, layout.offsets[:-1])
        cost = Fraction(0)
        for noise in noises:
            for table in noise.tables:
                own = squares[table] * noise.multiplier**2 / (2 * noise.scale**2)
                assert own <= noise.rho, "an answer moved by more than its sensitivity"
                cost += noise.rho
        assert cost <= self.charged, "the noise costs more than was charged"
        return noisy

    def _chosen(self, scores, rate):
        true, chosen = self._next([self.request, self.charged, rate])
        epsilon = 2 * rate * int(np.abs(scores - true).max())
        assert epsilon**2 / 8 <= self.charged, "a score moved by more than its sensitivity"
        return chosen


def _files(spec, data, mechanism, curator, log):
    with (
        mock.patch("hushtab.pipeline.Curator", lambda rows, budget: curator(rows, budget, log)),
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
