"""Each stated limit of size, just inside it and past it, under a cap on memory and on time.

python benchmarks/limits.py
"""

import resource
import subprocess
import tempfile
import time
from pathlib import Path

import duckdb
import numpy as np

from features import with_column
from scenarios import SCENARIOS, Scenario, covariates
from speed import SHIFTSPEC, written

GIGABYTES, SECONDS, ROWS = 2, 300, 100_000
HEAD = "variable y: binary; variable x: real\ntarget new { observes x, y }\n"


def text_of(folder, text):
    (folder / "spec.shift").write_text(text)
    return "check", folder / "spec.shift"


def long_spec(folder, characters):
    lines = (f"claim c{k:06}: P(y = 1 | x > {k:06})\n" for k in range((characters - len(HEAD)) // 37))
    return text_of(folder, HEAD + "".join(lines).ljust(characters - len(HEAD)))


def nested(folder, depth):
    return text_of(folder, f"{HEAD}claim E[{'abs(' * depth}x{')' * depth}]")


def large_number(folder, bits):
    return text_of(folder, f"{HEAD}claim P(x > 2^{bits - 1})")


def cells(folder, count):
    levels = ", ".join(map(str, range(count // 2)))
    return text_of(
        folder,
        f"variable y: binary; variable x: {{{levels}}}\n"
        "source old { P(y = 1 | x = 0) = 0.2; P(y = 1) = 0.3 }\ntarget new { P(x = 0) = 0.5 }\n"
        "assume invariant P(y | x)\nclaim P(y = 1)",
    )


def with_sites(count, **more):
    return Scenario(with_column("site", lambda _, n: np.arange(n) % count), **covariates(3, "site") | more)


def levels(folder, count):
    return "run", written(folder, with_sites(count), ROWS, ["accuracy"])


def groups(folder, count):
    return "run", written(folder, with_sites(count), ROWS, ["accuracy by site"])


def periods(folder, count):
    scenario = with_sites(count, assume="invariant P(y | x0, x1, x2)", target="each site")
    return "run", written(folder, scenario, ROWS, ["accuracy"])


def bins(folder, count):
    return "run", written(folder, SCENARIOS["linear"], ROWS, [f"ece(bins = {count})"])


def collected(folder, rows):
    """Two real columns cannot be counted into cells. Java reserves more than the cap, so this has none."""
    columns = "range % 2 as y, range % 997 / 997 as x, range % 991 / 991 as z"
    duckdb.sql(f"select {columns} from range({rows})").to_parquet(str(folder / "rows.parquet"))
    head = 'variable y: binary; variable x, z: real; target new { data "rows.parquet" }'
    return "run", text_of(folder, f"{head}; claim E[y * x * z]")[1], "--engine", "spark"


LIMITS = {
    "characters in a spec": (long_spec, 1_000_000, 1_000_001),
    "depth of nesting": (nested, 45, 55),
    "bits in a number": (large_number, 999, 1100),
    "cells in a search": (cells, 5000, 5002),
    "levels of a category": (levels, 10_000, 10_001),
    "groups of a `by`": (groups, 10_000, 10_001),
    "values of `each`": (periods, 2000, 2001),
    "bins": (bins, 1000, 1001),
    "rows collected from Spark": (collected, 5_000_000, 5_000_001),
}


def capped(*arguments):
    def cap():
        if "spark" not in arguments:
            resource.setrlimit(resource.RLIMIT_DATA, (GIGABYTES << 30, GIGABYTES << 30))

    start = time.perf_counter()
    try:
        done = subprocess.run([SHIFTSPEC, *arguments], capture_output=True, preexec_fn=cap, timeout=SECONDS)
    except subprocess.TimeoutExpired:
        return "out of time"
    ending = "refused" if done.returncode == 2 else "undecided" if b"undecided" in done.stdout else "answered"
    return f"{'crashed' if b'Traceback' in done.stderr else ending} in {time.perf_counter() - start:.1f} s"


if __name__ == "__main__":
    print("| Size | Inside the limit | Past it |\n| --- | --- | --- |")
    with tempfile.TemporaryDirectory() as name:
        for size, (make, *counts) in LIMITS.items():
            results = (f"{count:,}: {capped(*make(Path(name), count))}" for count in counts)
            print(f"| {size} | {' | '.join(results)} |", flush=True)
