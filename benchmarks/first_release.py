"""Draws the README's picture: its own spec, released from the ACS excerpt."""

import re
import tomllib

import numpy as np
import pandas as pd
from harness import ACS, HERE
from scoring import save_figure, subplots

import hushtab

text = re.search(r"```toml\n(.*?)```", (HERE.parent / "README.md").read_text(), re.S)[1]
spec = hushtab.Spec.from_dict(tomllib.loads(text))
acs = pd.read_csv(ACS, na_values="N").query("AGEP >= 15")
sexes = acs.SEX.map({1: "Male", 2: "Female"})
people = pd.DataFrame({"sex": sexes, "age": acs.AGEP, "income": acs.PINCP})
out = hushtab.release(spec, people)

edges = spec.to_dict()["columns"]["age"]["edges"]
groups = people.groupby(["sex", pd.cut(people.age, edges, right=False)], observed=False).income
bands = [f"{low}-{low + 9}" for low in edges[:-2]] + [f"{edges[-2]}+"]
panels = {
    "People": (out.table("sex", "age").rename(columns={"count": "estimate"}), groups.size()),
    "Mean income, in dollars": (out.estimates("mean(income)", "sex", "age"), groups.mean()),
}
figure, both = subplots(1, 2, figsize=(8.5, 3.2))
for axes, (title, (frame, true)) in zip(both, panels.items(), strict=True):
    for shift, sex in [(-0.2, "Female"), (0.2, "Male")]:
        of_sex, places = frame[frame.sex == sex], np.arange(len(bands)) + shift
        margins = [of_sex.estimate - of_sex.low, of_sex.high - of_sex.estimate]
        axes.bar(places, of_sex.estimate, 0.4, yerr=margins, capsize=3, alpha=0.7, label=sex)
        axes.plot(places, true[sex], "k.", label="True value" if shift > 0 else None)
    axes.set(title=title, xlabel="Age", xticks=range(len(bands)), xticklabels=bands)
both[1].legend(loc="upper left")
save_figure(figure, "first-release")
print(f"{len(people):,} people")
