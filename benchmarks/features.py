"""Time and memory of each feature through the command line, and in brackets the time through the API.

    python benchmarks/features.py [--huge]

--huge adds 100 million Parquet rows a side with scores and strata, and 10 million with ten real covariates.
"""

import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv
from scipy.special import softmax

from large_specs import chain, large_specs
from scenarios import SCENARIOS, Scenario, columns, covariates, linear
from speed import CLAIMS, SHIFTSPEC, measured, written

SPECS = Path(__file__).parent.parent / "specs"
GALLERY, WARM_UP = SPECS / "gallery", next(SPECS.glob("nhanes_hba1c/*.shift"))


def with_column(name, values):
    return lambda random, size, is_target: linear()(random, size, is_target) | {name: values(random, size)}


def embeddings(random, size, is_target):
    rows = linear()(random, size, is_target)
    vectors = np.column_stack([rows[f"x{k}"] for k in range(3)]) @ np.random.default_rng(0).normal(
        size=(3, 512)
    )
    return columns(vectors + random.normal(size=(size, 512)), score=rows["score"], y=rows["y"])


def many_classes(random, size, is_target):
    y = random.choice(100, size, p=softmax(np.linspace(0, is_target, 100)))
    chances = softmax(random.normal(size=(size, 100)) + 4 * np.eye(100)[y], axis=1)
    return {"y": y, **{f"p_{k}": chances[:, k] for k in range(100)}}


def run_cases(scale):
    three = covariates(3)
    groups = Scenario(with_column("site", lambda r, n: r.integers(0, 200, n)), **covariates(3, "site"))
    periods = Scenario(
        with_column("seen", lambda r, n: np.datetime64("2024-01-01") + r.integers(0, 700, n)),
        **three,
        target="each week(seen)",
    )
    vectors = Scenario(embeddings, "invariant P(y | x)", 'variable x: real columns "x*"', "x")
    classes = Scenario(many_classes, "invariant P(score | y)", outcome="category")
    return [
        ("a gap, five metrics", SCENARIOS["gap: joint only"], 10**4 * scale, CLAIMS),
        ("a tipping point", SCENARIOS["linear"], 10**4 * scale, ["accuracy >= 0.6"]),
        ("a tipping point, label shift", SCENARIOS["label shift"], 10**4 * scale, ["ppv >= 0.25"]),
        ("200 subgroups", groups, 10**4 * scale, ["accuracy by site"]),
        ("100 periods", periods, 10**4 * scale, ["accuracy"]),
        ("100 classes", classes, 5000 * scale, ["accuracy", "f1"]),
        ("512-column embeddings", vectors, 2000 * scale, CLAIMS),
        ("clusters", SCENARIOS["design: clusters"], 10**5 * scale, CLAIMS),
    ]


def in_format(folder, rows, suffix):
    scenario, spec = SCENARIOS["linear"], written(folder, SCENARIOS["linear"], 10)
    for name, table in scenario.draw(rows, 0).items():
        if suffix == "csv":
            csv.write_csv(pa.table(table), folder / f"{name}.csv")
        else:
            pa.table(table).to_pandas().to_excel(folder / f"{name}.xlsx", index=False)
    spec.write_text(spec.read_text().replace("parquet", suffix))
    return spec


# Timed inside one process, after a first call has paid for the imports.
THROUGH_THE_API = """
import sys, time, shiftspec
shiftspec.run(sys.argv[1]).to_html()
start = time.perf_counter()
report = getattr(shiftspec, sys.argv[2])(sys.argv[3], **({"profiles": True} if "--html" in sys.argv else {}))
report.to_html() if "--html" in sys.argv else report.to_json()
print(time.perf_counter() - start)
"""


def seconds_in(script, *arguments):
    return float(subprocess.check_output([sys.executable, "-c", script, *arguments]))


def keystroke(text):
    """From a change of the text to the language server's diagnostics, over its real protocol."""
    document = {"uri": "file:///typed.shift", "languageId": "shiftspec", "version": 1}
    with subprocess.Popen([SHIFTSPEC, "lsp"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:

        def send(method, parameters, **more):
            body = json.dumps({"jsonrpc": "2.0", "method": method, "params": parameters, **more}).encode()
            server.stdin.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
            server.stdin.flush()
            header = b"".join(iter(server.stdout.readline, b"\r\n"))
            server.stdout.read(int(re.search(rb"Length: (\d+)", header)[1]))

        send("initialize", {"capabilities": {}, "processId": None}, id=1)
        send("textDocument/didOpen", {"textDocument": document | {"text": text}})
        start = time.perf_counter()
        for typed in range(1, 21):
            send(
                "textDocument/didChange",
                {"textDocument": document, "contentChanges": [{"text": text + " " * typed}]},
            )
        server.kill()
    return f"{(time.perf_counter() - start) * 50:.0f} ms"


def timed(command, *arguments):
    seconds, memory = measured([SHIFTSPEC, command, *arguments], repeats=1)
    inside = (
        "" if command == "init" else f" ({seconds_in(THROUGH_THE_API, WARM_UP, command, *arguments):.2f} s)"
    )
    return f"{seconds:.2f} s{inside}, {memory:,.0f} MB"


def report(work, *figures):
    print(f"| {work} | {' | '.join([*figures, ''][:2])} |", flush=True)


def main(folder, huge):
    print("| Work | Time and peak memory | With ten times the rows |\n| --- | --- | --- |")
    if huge:
        report(
            "scores and strata, 10M rows",
            *(
                timed("run", written(folder, SCENARIOS["label shift in strata"], rows))
                for rows in (10**7, 10**8)
            ),
        )
        report(
            "ten covariates, 1M rows",
            *(
                timed("run", written(folder, Scenario(linear(10), **covariates(10)), rows))
                for rows in (10**6, 10**7)
            ),
        )
        return
    for small, large in zip(run_cases(1), run_cases(10), strict=True):
        report(
            f"{small[0]}, {small[2]:,} rows",
            *(timed("run", written(folder, *case[1:])) for case in (small, large)),
        )
    report("CSV, 100,000 rows", *(timed("run", in_format(folder, rows, "csv")) for rows in (10**5, 10**6)))
    report("`init` on those", timed("init", folder / "old.csv", folder / "new.csv"))
    report("xlsx, 2,000 rows", *(timed("run", in_format(folder, rows, "xlsx")) for rows in (2000, 20000)))
    report(
        "the report page, 10,000 rows",
        *(
            timed("run", written(folder, SCENARIOS["linear"], rows), "--html", folder / "r.html")
            for rows in (10**4, 10**5)
        ),
    )
    report("two worlds and repairs", timed("check", GALLERY / "adjusting_for_too_little.shift"))
    report("a table from a paper", timed("check", SPECS / "traps" / "counted_rates.shift"))
    report("a keystroke in the editor, 20 lines (then 205)", *(keystroke(chain(size)) for size in (15, 200)))
    for name, (text, _) in large_specs(200).items():
        (folder / "large.shift").write_text(text)
        report(f"`check`, 200 variables: {name}", timed("check", folder / "large.shift"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name), "--huge" in sys.argv)
