"""Root mean squared error of accuracy beside the peers', on the same draws of 2,000 rows a side.

python benchmarks/errors.py PEERS_FOLDER
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from scenarios import SCENARIOS
from speed import peer_python

ROWS, RUNS = 2000, 40
NAMES = ["linear", "linear, calibrated model", "nonlinear", "label shift", "label shift, rare outcome"]
PEERS = {
    "logistic weights": ("run_sklearn.py", "logistic"),
    "boosted weights": ("run_sklearn.py", "boosted"),
    "BBSE": ("run_sklearn.py", "bbse"),
    "EM with BCTS": ("run_abstention.py", "em-bcts"),
    "CBPE": ("run_nannyml.py", "cbpe"),
}
# One process for all draws, so that a peer is imported once.
DRIVER = """
import json, os, runpy, sys
script = sys.argv[1]
sys.path.insert(0, os.path.dirname(script))
for arguments in json.load(sys.stdin):
    sys.argv = [script, *arguments]
    runpy.run_path(script, run_name="__main__")
"""


def calls_for(folder, scenario):
    for seed in range(RUNS):
        call = ["--score", "score", "--label", "y", "--threshold", str(scenario.threshold)]
        for flag, table in zip(("--source", "--target"), scenario.draw(ROWS, seed).values(), strict=True):
            parquet.write_table(pa.table(table), path := folder / f"{seed}{flag}.parquet")
            call += [flag, str(path)]
        yield [*call, "--covariates", scenario.inputs.replace(" ", "") or "score"]


def peer_estimates(script, method, calls):
    given = json.dumps([[*call, "--method", method] for call in calls])
    done = subprocess.run(
        [peer_python(script), "-c", DRIVER, script], input=given, capture_output=True, text=True, check=True
    )
    return [json.loads(line)["estimates"]["accuracy"]["value"] for line in done.stdout.splitlines()]


def main(peers, folder):
    print(
        "|", " | ".join(["Scenario", "shiftspec", *PEERS, "Ours over the best"]), "|\n" + "| --- " * 8 + "|"
    )
    for name in NAMES:
        scenario = SCENARIOS[name]
        answers = [scenario.run(ROWS, seed, ["accuracy"]).claims[0] for seed in range(RUNS)]
        calls = list(calls_for(folder, scenario))
        estimates = [[a.value or np.mean(a.bounds or np.nan) for a in answers]]
        estimates += [peer_estimates(peers / script, method, calls) for script, method in PEERS.values()]
        errors = np.sqrt(np.nanmean((np.array(estimates, float) - scenario.truth["accuracy"]) ** 2, axis=1))
        cells = [name, *(f"{error:.4f}" for error in errors), f"{errors[0] / errors[1:].min():.2f}"]
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(sys.argv[1]).absolute(), Path(name))
