"""Time and memory of each feature through the command line, and how they grow.

    python benchmarks/features.py [--huge]

--huge adds 100 million Parquet rows a side with scores and strata, and 10 million with ten real covariates.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv
from scipy.special import softmax

from large_specs import large_specs
from scenarios import SCENARIOS, Scenario, columns, covariates, linear
from speed import CLAIMS, SHIFTSPEC, measured, written

GALLERY = Path(__file__).parent.parent / "specs" / "gallery"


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


def report(work, *figures):
    print(
        f"| {work} | {' | '.join(f'{seconds:.2f} s, {memory:,.0f} MB' for seconds, memory in figures)} |",
        flush=True,
    )


def main(folder, huge):
    def timed(*arguments):
        return measured([SHIFTSPEC, *arguments], repeats=1)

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
    for name, (text, _) in large_specs(200).items():
        (folder / "large.shift").write_text(text)
        report(f"`check`, 200 variables: {name}", timed("check", folder / "large.shift"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name), "--huge" in sys.argv)
