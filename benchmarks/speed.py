"""shiftspec beside its peers, as whole processes on the same files, in one run.

    python benchmarks/speed.py PEERS_FOLDER

The folder holds the peers' runners, which `uv` starts in their own environments. Each time is the best of
three. shiftspec gives five metrics with intervals, and runs its support checks and tests.
"""

import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pyarrow as pa
from pyarrow import parquet

from large_specs import chain
from scenarios import Scenario, covariates, label_shift, linear

CLAIMS = ["accuracy", "sensitivity", "specificity", "ppv", "auroc"]
SHIFTSPEC = shutil.which("shiftspec", path=Path(sys.executable).parent) or "shiftspec"


# Peak memory is inherited across a fork, so a small process starts the one to be measured.
LAUNCHER = """
import os, subprocess, sys, time
start = time.perf_counter()
child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
_, status, usage = os.wait4(child.pid, 0)
print(time.perf_counter() - start, usage.ru_maxrss / 1024)
sys.exit(os.waitstatus_to_exitcode(status) not in (0, 3))
"""


def measured(command, repeats=3):
    """Seconds, and peak megabytes."""
    runs = [
        subprocess.run([sys.executable, "-c", LAUNCHER, *command], capture_output=True, check=True)
        for _ in range(repeats)
    ]
    return min(tuple(map(float, run.stdout.split())) for run in runs)


def written(folder, scenario, rows, claims=CLAIMS, chunk=2_000_000):
    """The scenario as two Parquet files and a spec."""
    with ExitStack() as stack:
        writers = {}
        for seed in range(max(1, rows // chunk)):
            for name, table in scenario.draw(min(rows, chunk), seed).items():
                table = pa.table(table)
                if name not in writers:
                    writers[name] = stack.enter_context(
                        parquet.ParquetWriter(folder / f"{name}.parquet", table.schema)
                    )
                writers[name].write_table(table)
    text = scenario.text(claims, 'data "new.parquet"').replace(
        "source old {", 'source old { data "old.parquet";'
    )
    (folder / "spec.shift").write_text(text)
    return folder / "spec.shift"


def peer_python(script):
    subprocess.run(["uv", "sync", "-q", "--script", script], check=True)
    return subprocess.check_output(["uv", "python", "find", "--script", script], text=True).strip()


def peer_command(peers, script, folder, *options):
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
    return [
        peer_python(peers / script),
        peers / script,
        *files,
        "--threshold",
        "0.4",
        "--intervals",
        *options,
    ]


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
        "| Work | Peer | shiftspec | Times faster | Memory, "
        "ours over theirs |\n| --- | --- | --- | --- | --- |"
    )

    def report(work, peer, theirs, ours):
        print(
            f"| {work} | {peer}, "
            f"{theirs[0]:.2f} s | {ours[0]:.2f} s | {theirs[0] / ours[0]:.1f} | {ours[1] / theirs[1]:.2f} |",
            flush=True,
        )

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for work, scenario, rows, script, options in contests:
            spec = written(folder, scenario, rows)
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
