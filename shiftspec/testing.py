"""A test kit for plugin authors: run an estimator on simulated transfers whose answers are known."""

from collections.abc import Mapping

import numpy as np

import shiftspec
from shiftspec.law.rows import Array, expit

_HEAD = "variable x: real; variable site: {a, b}; variable y: binary; source old {}; target new {}\n"
TASKS = {
    "covariate shift": "model risk predicts y { inputs x, site }; assume invariant P(y | x, site)",
    "finite strata": "model risk predicts y { inputs site }; assume invariant P(y | site)",
    "label shift": "model risk predicts y; assume invariant P(risk | y)",
}


def _draw(task: str, random: np.random.Generator, rows: int, shifted: bool) -> Mapping[str, Array]:
    x, site = random.normal(0.5 * shifted, 1, rows), random.uniform(size=rows) < 0.3 + 0.4 * shifted
    margin = 1.5 * site - 1.2 + (0 if task == "finite strata" else x)
    y = random.uniform(size=rows) < (0.5 - 0.3 * shifted if task == "label shift" else expit(margin))
    risk = expit(2 * y - 0.5 + random.normal(size=rows) if task == "label shift" else 0.8 * margin)
    return {"x": x, "site": np.where(site, "b", "a"), "y": y, "risk": risk}


def check_estimator(using: str, plugin: object | None = None, rows: int = 2000, runs: int = 12) -> list[str]:
    """Raise `AssertionError` unless the estimator is accurate, honest and repeatable on each task that it
    accepts.

    `using` is what a claim would say after that word. Give `plugin`, an object with the hook, if it is not
    installed. Returns the names of the tasks that it accepted.
    """
    accepted = []
    for task, lines in TASKS.items():
        spec = shiftspec.parse(f"{_HEAD}{lines}\nclaim prevalence using {using}\nclaim brier using {using}")
        population = _draw(task, np.random.default_rng(0), 500_000, True)
        truths = population["y"].mean(), ((population["risk"] - population["y"]) ** 2).mean()

        def run(seed: int, task: str = task, spec: shiftspec.Spec = spec) -> shiftspec.Report:
            random = np.random.default_rng(seed)
            unlabelled = {
                name: column for name, column in _draw(task, random, rows, True).items() if name != "y"
            }
            return shiftspec.run(
                spec,
                {"old": _draw(task, random, rows, False), "new": unlabelled},
                plugins=[plugin] if plugin else [],
            )

        reports = [run(1)]
        if any(diagnostic.code == "unsuitable-estimator" for diagnostic in reports[0].diagnostics):
            continue
        if reports[0].diagnostics:
            raise AssertionError(f"{task}: {reports[0].diagnostics[0].message}")
        if run(1).to_json() != reports[0].to_json():
            raise AssertionError(f"{task}: the same input gave two answers")
        reports += map(run, range(2, runs + 1))
        for place, truth in enumerate(truths):
            intervals = [report.claims[place].interval or (np.inf, np.inf) for report in reports]
            covered = sum(low <= truth <= high for low, high in intervals)
            if covered < 0.7 * runs or not np.median([high - low for low, high in intervals]) < 10 / np.sqrt(
                rows
            ):
                raise AssertionError(
                    f"{task}: {covered} of {runs} intervals hold the true {reports[0].claims[place].name}, "
                    f"{truth:.3f}; the first is {intervals[0]}"
                )
        accepted.append(task)
    if not accepted:
        raise AssertionError(f"`{using}` declined every task")
    return accepted
