"""shiftspec beside its peers, as whole processes on the same files, in one run.

    python benchmarks/speed.py PEERS_FOLDER

The folder holds the peers' runners, which `uv` starts in their own environments. Each time is the best of three.
shiftspec gives five metrics with intervals, and runs its support checks and tests.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pyarrow as pa
from pyarrow import parquet

from large_specs import chain
from scenarios import Scenario, covariates, label_shift, linear

CLAIMS = ["accuracy", "sensitivity", "specificity", "ppv", "auroc"]
SHIFTSPEC = shutil.which("shiftspec", path=Path(sys.executable).parent) or "shiftspec"


def measured(command, repeats=3):
    """Seconds, and peak megabytes."""
    runs = []
    for _ in range(repeats):
        start = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(process.pid, 0)
        if os.waitstatus_to_exitcode(status) not in (0, 3):
            raise SystemExit(f"failed: {command}")
        runs.append((time.perf_counter() - start, usage.ru_maxrss / 1024))
    return min(runs)


def written(folder, scenario, rows, claims=CLAIMS, chunk=2_000_000):
    """The scenario as two Parquet files and a spec, written by a child so that its memory is not counted as ours."""
    if not os.fork():
        for name in ("old", "new"):
            first = pa.table(scenario.draw(min(rows, chunk), 0)[name])
            with parquet.ParquetWriter(folder / f"{name}.parquet", first.schema) as writer:
                for seed in range(max(1, rows // chunk)):
                    writer.write_table(pa.table(scenario.draw(chunk, seed)[name]) if seed else first)
        os._exit(0)
    os.wait()
    text = scenario.text(claims, 'data "new.parquet"').replace(
        "source old {", 'source old { data "old.parquet";'
    )
    (folder / "spec.shift").write_text(text)
    return folder / "spec.shift"


def peer_command(peers, script, folder, *options):
    python = subprocess.run(
        ["uv", "python", "find", "--script", peers / script], capture_output=True, text=True, check=True
    ).stdout.strip()
    files = [
        "--source",
        folder / "old.parquet",
        "--target",
        folder / "new.parquet",
        "--score",
        "score",
        "--label",
        "y",
    ]
    return [python, peers / script, *files, "--threshold", "0.4", "--intervals", *options]


def main(peers):
    ten = ["--method", "dle", "--covariates", ",".join(f"x{k}" for k in range(10))]
    contests = [
        (
            "1M rows, stable P(y given score)",
            Scenario(label_shift(), "invariant P(y | score)"),
            10**6,
            "run_nannyml.py",
            [],
        ),
        ("1M rows, label shift", Scenario(label_shift(), "invariant P(score | y)"), 10**6, "run_ppi.py", []),
        ("1M rows, ten covariates", Scenario(linear(10), **covariates(10)), 10**6, "run_nannyml.py", ten),
        ("10,000 rows, ten covariates", Scenario(linear(10), **covariates(10)), 10**4, "run_nannyml.py", ten),
    ]
    print(
        "| Work | Peer | shiftspec | Times faster | Memory, ours over theirs |\n| --- | --- | --- | --- | --- |"
    )

    def report(work, peer, theirs, ours):
        print(
            f"| {work} | {peer}, {theirs[0]:.2f} s | {ours[0]:.2f} s | {theirs[0] / ours[0]:.1f} | {ours[1] / theirs[1]:.2f} |",
            flush=True,
        )

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for work, scenario, rows, script, options in contests:
            spec = written(folder, scenario, rows)
            subprocess.run(["uv", "sync", "-q", "--script", peers / script], check=True)
            report(
                work,
                script[4:-3],
                measured(peer_command(peers, script, folder, *options)),
                measured([SHIFTSPEC, "run", spec]),
            )
        python = subprocess.run(
            [
                "uv",
                "run",
                "-q",
                "--no-project",
                "--with",
                "y0",
                "python",
                "-c",
                "import y0, sys; print(*sys.path[1:], sep=chr(58))",
            ],
            capture_output=True,
            text=True,
            check=True,
        ).stdout.strip()
        y0 = measured(["env", f"PYTHONPATH={python}", sys.executable, "-c", "import y0.algorithm.transport"])
        for work, text in (("`check`, proofs only", chain(3)), ("`check`, a chain of 200", chain(200))):
            spec.write_text(text)
            report(work, "importing y0", y0, measured([SHIFTSPEC, "check", spec]))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
