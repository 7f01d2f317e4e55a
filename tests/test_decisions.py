import csv

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import shiftspec
from decisions import alarms, labels_decide
from helpers import LABELLED, check, cli, run, scored
from scenarios import SCENARIOS, coin, linear

TWO = "variable y: binary; variable x: real; model risk predicts y { inputs x }\n"


def population(size, seed, mean=0.0, bias=0.0):
    random = np.random.default_rng(seed)
    x = random.normal(mean, 1, size)
    return {"x": x, "risk": expit(x), "y": coin(random, expit(x + bias))}


def test_a_tipping_point_by_hand():
    text = "variable y: binary; source old { P(y = 1) = 0.2 }; target new {}; assume invariant P(y)\n"
    (point,) = check(text + "claim P(y = 1) <= 1/3").claims[0].tipping_points
    assert (point.within, point.at) == ("odds", pytest.approx(2, abs=1e-4))  # from 1:4 to 1:2


def test_a_claim_stops_holding_at_its_tipping_point():
    scenario = SCENARIOS["linear"]
    tables, text = scenario.draw(2000, 0), scenario.text(["accuracy >= 0.65"])
    (point,) = run(text, **tables).claims[0].tipping_points
    assert "x0" in point.yardsticks[0].source  # the strongest covariate
    slackened = (
        text.replace(scenario.assume, f"{scenario.assume} within odds {point.at * k:.3f}")
        for k in (0.97, 1.03)
    )
    assert [run(spec, **tables).claims[0].outcome for spec in slackened] == ["holds", "open"]


def test_a_backtest_finds_the_site_that_differs():
    parts = [pd.DataFrame(population(900, k, bias=1.0 * (k == 0))).assign(site=f"s{k}") for k in range(9)]
    text = "source old { backtest site }; target new {}; assume invariant P(y | x); claim prevalence >= 0.3"
    new = pd.DataFrame(population(900, 20)).drop(columns="y")
    (answer,) = run(TWO + text, old=pd.concat(parts), new=new).claims
    missed = [part.value for part in answer.backtest if part.missed]
    assert "site = s0" in missed and len(missed) <= 2  # it also biases what the others are fitted on
    assert answer.tipping_points[0].yardsticks[0].size > 2


def test_the_labels_advised_usually_decide():
    assert 0.55 < labels_decide(runs=60) < 1


def test_drift_is_found_where_it_is_and_not_elsewhere():
    def changed(seed, shift):
        random = np.random.default_rng(seed)
        old, new = linear()(random, 500, False), linear()(random, 500, False)
        new["x1"] += shift
        (found,) = run(SCENARIOS["linear"].text(["accuracy"]), old=old, new=new).shifts
        return [drift.variable for drift in found.variables if drift.changed]

    assert changed(0, 0.5) == ["x1"]
    assert sum(bool(changed(seed, 0)) for seed in range(30)) <= 3


@pytest.mark.parametrize(("mean", "bias", "cause"), [(0.6, 0, "mix"), (0, 0.6, "conditional")])
def test_a_change_is_put_down_to_its_cause(mean, bias, cause):
    text = TWO + "source old {}; target new {}; claim prevalence"
    change = run(text, old=population(6000, 0), new=population(6000, 1, mean, bias)).claims[0].change
    assert getattr(change, cause).value == pytest.approx(0.12, abs=0.03)
    assert change.mix.value + change.conditional.value == pytest.approx(change.total.value, abs=0.005)


def test_abstaining_on_unfamiliar_rows():
    text = """variable y: binary; variable x: real
        model risk predicts y { abstains when unfamiliarity(x) > 0.9 }
        source old {}; target new {}; claim coverage"""
    assert run(text, old=population(3000, 0), new=population(3000, 1)).claims[0].value == pytest.approx(
        0.9, abs=0.025
    )


def test_recalibration_corrects_the_prior():
    def rows(size, prevalence, seed):
        random = np.random.default_rng(seed)
        y = coin(random, np.full(size, prevalence))
        return {"y": y, "risk": np.where(coin(random, 0.25 + 0.5 * y), 0.75, 0.25)}

    text = """variable y: binary; model risk predicts y; model local predicts y { recalibrates risk }
        source old {}; target new {}; assume invariant P(risk | y); claim brier(local) <= brier(risk)"""
    tables = {"old": rows(40_000, 0.5, 0), "new": {"risk": rows(40_000, 0.2, 1)["risk"]}}
    assert run(text, **tables).claims[0].outcome == "holds"
    exported = shiftspec.export(shiftspec.parse(text), tables).to_pandas()
    assert exported["local"].max() == pytest.approx(3 / 7, abs=0.03)


def test_online_updates_learn_a_bias_but_cannot_learn_noise():
    text = """variable y: binary; variable seen: real; model risk predicts y; target new {}
        model live predicts y { updates risk in order of seen }; claim brier(live); claim brier(risk)"""
    rows = scored(3000) | {"seen": np.arange(3000)}
    live, fixed = run(text, new=rows | {"risk": expit(logit(rows["risk"]) + 1.5)}).claims
    assert live.value < fixed.value - 0.03
    assert run(text, new=rows | {"y": scored(3000, 1)["y"]}).claims[0].value > 0.245


def test_monitoring_keeps_quiet_until_the_loss_rises():
    assert sum(when is not None for when in alarms(0.2, runs=20)) <= 1
    assert all(when is not None and when >= 0 for when in alarms(0.35, runs=5))


def test_export_is_safe_and_its_weights_move_the_source_to_the_target(tmp_path):
    pd.DataFrame(old := population(2000, 0)).assign(id="=1+1").to_csv(tmp_path / "old.csv", index=False)
    pd.DataFrame(population(2000, 1, 0.5)).drop(columns="y").assign(id="@a").to_csv(
        tmp_path / "new.csv", index=False
    )
    text = (
        'source old { data "old.csv" }; target new { data "new.csv" }; assume invariant P(y | x); '
        "claim accuracy"
    )
    (spec := tmp_path / "a.shift").write_text(TWO + text)
    before = (tmp_path / "new.csv").read_bytes()
    assert cli("export", spec, "-o", tmp_path / "new.csv").exit_code == 2
    assert (tmp_path / "new.csv").read_bytes() == before
    assert cli("export", spec, "-o", tmp_path / "out.csv", "--labels", 50).exit_code == 0
    assert {row["id"] for row in csv.DictReader((tmp_path / "out.csv").read_text().splitlines())} == {
        "'=1+1",
        "'@a",
    }
    rows = pd.read_csv(tmp_path / "out.csv")
    assert np.average(old["x"], weights=rows.importance_weight[:2000]) == pytest.approx(0.5, abs=0.08)
    assert (rows.label_next.sum(), rows.label_probability.sum()) == pytest.approx((50, 50))


def test_a_threshold_is_chosen_for_the_cost():
    text = """variable y: binary; target new {}
        model risk predicts y { threshold minimizing 4 * P(y = 1, decision(risk) = 0) +
            P(y = 0, decision(risk) = 1) }
        claim sensitivity"""
    assert run(text, new=scored(20_000)).claims[0].thresholds["risk"] == pytest.approx(1 / 5, abs=0.06)


def test_answers_say_what_they_used_of_the_target():
    assert run(LABELLED + "claim accuracy", new=scored(50)).claims[0].target_information == "labels"
    assert SCENARIOS["linear"].run(300, 0, ["accuracy"]).claims[0].target_information == "unlabelled rows"


def test_missing_at_random_has_a_tipping_point_too():
    scenario = SCENARIOS["design: verified at random"]
    (point,) = scenario.run(2000, 0, ["accuracy >= 0.62"]).claims[0].tipping_points
    assert 1.2 < point.at < 5
