import numpy as np
import pytest

import shiftspec
from helpers import cli
from scenarios import SCENARIOS
from shiftspec.plugin import Law, hookimpl
from shiftspec.testing import check_estimator


def offering(fit):
    class Homemade:
        def declines(self, plan):
            return None

    Homemade.fit = lambda self, plan, samples, seed: fit(samples[plan.borrowed].rows)

    class Plugin:
        @hookimpl
        def shiftspec_estimators(self):
            return {"homemade": Homemade}

    return Plugin()


def run_with(using, plugins=()):
    scenario = SCENARIOS["linear"]
    spec = shiftspec.parse(scenario.text([f"accuracy using {using}", "brier"]))
    return shiftspec.run(spec, scenario.draw(300, 0), plugins=plugins)


@pytest.mark.parametrize(
    ("using", "task"),
    [
        ("doubly_robust", "covariate shift"),
        ("importance_weighting", "covariate shift"),
        ("outcome_regression", "covariate shift"),
        ("stratified", "finite strata"),
        ("confusion", "label shift"),
        ("likelihood", "label shift"),
        ("nearest_neighbours(k = 10)", "covariate shift"),
    ],
)
def test_installed_estimators_pass_the_kit(using, task):
    assert task in check_estimator(using, rows=800, runs=6)
    assert using.partition("(")[0] in cli("plugins").output


def test_the_kit_rejects_an_estimator_that_ignores_the_shift():
    with pytest.raises(AssertionError, match="intervals hold the true"):
        check_estimator("homemade", offering(Law), runs=3)


@pytest.mark.parametrize(
    "fit",
    [lambda rows: 1 / 0, lambda rows: "nonsense", lambda rows: Law(rows.weighted(rows.weight * np.nan))],
)
def test_a_faulty_plugin_is_named_and_spoils_no_other_claim(fit):
    report = run_with("homemade", [offering(fit)])
    assert [answer.verdict for answer in report.claims] == ["undecided", "identified"]
    assert "homemade" in report.diagnostics[0].message
    assert report.exit_status != 0


@pytest.mark.parametrize(
    ("using", "word"),
    [("confusion", "confusion"), ("doubly_robust(trees = 3)", "trees"), ("dubly_robust", "doubly")],
)
def test_an_unsuitable_choice_is_refused_by_name(using, word):
    report = run_with(using)
    assert report.claims[0].value is None
    assert word in f"{report.diagnostics[0].message} {report.diagnostics[0].hint}"
