"""A worked example with generated data, so that an installed package is enough to start."""

import math
import random

SPEC = """\
# A worked example. Its two tables are GENERATED, not real.
# A risk model was validated at a hospital. Will it do at a clinic with older patients, and no outcomes yet?

variable age: real
variable scanner: {old, new}
variable disease: binary

model risk predicts disease {
  inputs age, scanner
  threshold 0.3
}

source hospital { data "example_hospital.csv" }
target clinic { data "example_clinic.csv" }

# The one link between the two sites. Delete it to see what can be known without it.
assume same_risk: invariant P(disease | age, scanner)
  because "the generator uses one rule at both sites"

claim finds_most: sensitivity >= 0.7
claim auroc
claim accuracy by scanner
"""


def _table(seed: int, mean_age: float, new_scanners: float, labelled: bool) -> str:
    draw, lines = random.Random(seed), ["age,scanner,risk" + ",disease" * labelled]
    for _ in range(1500):
        age, new = round(draw.gauss(mean_age, 11)), draw.random() < new_scanners
        risk, chance = (1 / (1 + math.exp(-slope * (age - 60) - 0.3 * new + 0.8)) for slope in (0.08, 0.1))
        lines.append(
            f"{age},{'new' if new else 'old'},{risk:.4f}" + f",{draw.random() < chance:d}" * labelled
        )
    return "\n".join([*lines, ""])


def example_files() -> dict[str, str]:
    return {
        "example.shift": SPEC,
        "example_hospital.csv": _table(1, 55, 0.3, True),
        "example_clinic.csv": _table(2, 62, 0.6, False),
    }
