"""The peer: SACRO-ML's LiRA on a forest. It runs in an environment of its own.

One run is timed. Its other modes are then scored from the same shadows, and not timed.
"""

import json
import logging
import sys
import tempfile
import time
from itertools import product

import numpy as np
from sacroml.attacks.likelihood_attack import LIRAAttack
from sacroml.attacks.target import Target
from sklearn.ensemble import RandomForestClassifier


class Remembering(LIRAAttack):
    def _compute_scores(self, *signals):
        self.signals = signals
        return super()._compute_scores(*signals)


logging.disable()
stored = dict(np.load(sys.argv[1]))
model = RandomForestClassifier(random_state=0).fit(stored["X_train"], stored["y_train"])
with tempfile.TemporaryDirectory() as folder:
    start = time.perf_counter()
    attack = Remembering(folder, write_report=False, n_shadow_models=100, mode="online-carlini")
    attack.attack(Target(model=model, **stored))
    seconds, scores = time.perf_counter() - start, {}
for attack.mode, attack.fix_variance in product(
    ["online-carlini", "offline-carlini", "offline"], [False, True]
):
    found = attack._compute_scores(*attack.signals)[0]
    scores[f"{attack.mode}, fixed variance {attack.fix_variance}"] = [
        float(row[1]) for row in found
    ]
print(json.dumps({"seconds": seconds, "scores": scores}))
