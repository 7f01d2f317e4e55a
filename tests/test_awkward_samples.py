"""Samples on which a smooth fit, a clipped share or a missing row would give a confident wrong answer."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

import shiftspec
from intervals import study
from scenarios import SCENARIOS, Scenario, coin, columns, covariates
from shiftspec.estimate.intervals import Spread
from shiftspec.learn.bumps import on_bumps
from shiftspec.learn.regression import Regression
from shiftspec.worlds.budget import Allowance, charge

HEAD = "variable y: binary\nmodel score predicts y\n"


def answers(text, **data):
    return shiftspec.run(shiftspec.parse(HEAD + text), data).claims


def scores_of(random, size, prevalence):
    y = coin(random, np.full(size, prevalence))
    return {"y": y, "score": expit(2 * y - 1 + random.normal(size=size))}


@pytest.mark.parametrize("name", ["a filled-in value", "nonlinear, no scores in the source"])
def test_no_bias_shows_in_a_large_sample(name):
    scenario, claims = SCENARIOS[name], ["prevalence", "accuracy"]
    for claim, answer in zip(claims, scenario.run(40_000, 0, claims).claims, strict=True):
        assert answer.value == pytest.approx(scenario.truth[claim], abs=0.012)


def test_a_rare_outcome_in_many_strata_is_not_rounded_up():
    def population(random, size, is_target):
        return scores_of(random, size, 0.02 if is_target else 0.5) | {"site": random.integers(0, 50, size)}

    scenario = Scenario(population, "invariant P(score | y, site)", "variable site: category")
    estimates = [scenario.run(2500, seed, ["prevalence"]).claims[0].value for seed in range(12)]
    assert np.mean(estimates) == pytest.approx(0.02, abs=0.01)


def test_one_blank_label_costs_label_shift_little():
    random = np.random.default_rng(0)
    old, new = scores_of(random, 1000, 0.3), {"score": scores_of(random, 1000, 0.6)["score"]}
    text = "source old {}; target new {}\nassume invariant P(score | y)\nclaim prevalence"
    (whole,) = answers(text, old=old, new=new)
    (blank,) = answers(text, old=old | {"y": np.append(np.nan, old["y"][1:])}, new=new)
    assert blank.verdict == "bounded"
    assert whole.value - 0.03 < blank.bounds[0] <= whole.value <= blank.bounds[1] < whole.value + 0.03


def test_two_samples_of_one_domain_are_pooled():
    rows = scores_of(np.random.default_rng(0), 500, 0.3)
    few, many = (
        {name: column[part] for name, column in rows.items()} for part in (slice(20), slice(20, None))
    )
    (together,) = answers("target new {}\nclaim accuracy", new=rows)
    (apart,) = answers("target new { sample more {} }\nclaim accuracy", new=few, more=many)
    assert (apart.value, apart.interval) == (pytest.approx(together.value), pytest.approx(together.interval))


def test_a_selected_sample_is_weighted_by_a_stated_share():
    x, y = np.repeat([-1.0, 1.0], 50), np.tile([1, 0, 0, 0, 0], 20) | (np.arange(100) >= 75)
    text = "variable x: real; let up = x > 0\ntarget new { selected on up; P(up) = 0.1 }\nclaim P(y = 1)"
    (answer,) = answers(text, new={"x": x, "y": y, "score": expit(x)})
    assert answer.value == pytest.approx(0.9 * 0.2 + 0.1 * 0.6)


def test_cells_that_a_chain_cannot_match_are_bounded():
    """Half of the target has stage 1 and view 1, which the source never has together."""
    stage, view = np.repeat([0, 0, 1], 100), np.repeat([0, 1, 0], 100)
    text = (
        "variable stage, view: binary\nsource old {}\n"
        "target new { P(stage = 1) = 0.5; P(view = 1 | stage = 1) = 1; P(view = 1 | stage = 0) = 0 }\n"
        "assume invariant P(y | stage, view)\nclaim P(y = 1)"
    )
    (answer,) = answers(
        text, old={"stage": stage, "view": view, "y": np.arange(300) % 5 == 0, "score": view / 2}
    )
    assert (answer.verdict, answer.bounds) == ("bounded", pytest.approx((0.1, 0.6)))


def test_an_allowance_abandons_only_its_own_block():
    reached = []
    with Allowance(10):
        with Allowance(1e-6):
            charge(100)
            reached.append("inner")
        reached.append("outer")
    assert reached == ["outer"]


def test_many_tiny_strata_do_not_refute_a_true_label_shift():
    def population(random, size, is_target):
        size = 4000 if is_target else size
        return scores_of(random, size, 0.02 if is_target else 0.5) | {"site": random.integers(0, 40, size)}

    scenario = Scenario(population, "invariant P(score | y, site)", "variable site: category")
    assert all(scenario.run(600, seed, ["prevalence"]).claims[0].verdict != "refuted" for seed in range(6))


def test_a_shift_spread_over_many_columns_is_not_shrunk_away():
    def draw(random, shift):
        x = random.normal(size=(1000, 256)) + shift / 16
        return {f"e{k}": column for k, column in enumerate(x.T)} | {"score": expit(x[:, 0])}, expit(
            x.sum(axis=1) / 8
        )

    errors, text = [], 'variable e: real columns "e*"\nsource old {}; target new {}\n'
    for random in map(np.random.default_rng, range(8)):
        (old, risk), (new, truth) = draw(random, 0), draw(random, 1)
        old["y"] = coin(random, risk)
        (answer,) = answers(f"{text}assume invariant P(y | e)\nclaim prevalence", old=old, new=new)
        errors.append(answer.value - truth.mean())
    assert abs(np.mean(errors)) < 0.03


def test_a_level_published_as_zero_percent_may_still_count():
    scenario = SCENARIOS["design: published rare level"]
    for seed in range(4):
        low, high = scenario.run(60_000, seed, ["prevalence"]).claims[0].interval
        assert low < scenario.truth["prevalence"] < high


def test_a_sure_models_unseen_mistake_is_allowed_for():
    """One mistake in 400 rows would add 27.6 / 400 to the loss; none in 200 is likelier than not."""
    y = np.arange(200) % 2
    score = np.where(np.arange(200) < 10, 0.5, np.where(y, 1 - 1e-12, 1e-12))
    (answer,) = answers("target new {}\nclaim log_loss", new={"y": y, "score": score})
    assert answer.interval[1] > answer.value + 27.6 / 400


def test_a_row_does_not_raise_its_own_weight_in_thin_strata():
    scenario = SCENARIOS["label shift in thin strata"]
    found = [scenario.run(8000, seed, ["sensitivity"]).claims[0].value for seed in range(30)]
    assert np.mean(list(filter(None, found))) == pytest.approx(scenario.truth["sensitivity"], abs=0.018)


def test_a_rate_within_the_assumed_slack_holds_with_rows_as_without():
    random = np.random.default_rng(0)
    text = """source old {}; target new {}; assume invariant P(score | y) within ratio 1.2
        claim invariant sensitivity within ratio 1.2; claim invariant sensitivity within ratio 1.05"""
    new = {"score": scores_of(random, 1000, 0.5)["score"]}
    found = answers(text, old=scores_of(random, 1000, 0.3), new=new)
    assert [answer.outcome for answer in found] == ["holds", "open"]


def test_an_audit_of_the_gap_closes_it_and_refutes_nothing():
    scenario = SCENARIOS["gap: new level"]
    audit = scenario.population(np.random.default_rng(1), 3000, True)
    data = scenario.draw(2000, 0) | {"audit": {k: v[audit["site"] == 2] for k, v in audit.items()}}
    text = scenario.text(["accuracy"], "sample audit { selected on site }")
    (answer,) = shiftspec.run(shiftspec.parse(text), data).claims
    assert answer.verdict == "identified"
    assert answer.value == pytest.approx(scenario.truth["accuracy"], abs=0.025)


def test_a_missed_case_may_hide_among_thinly_sampled_rows():
    """Forty cases were found. Each of ten sampled negatives stands for 25, so one more is 25 missed."""
    score, y = np.repeat([0.9, 0.1], [100, 10]), np.arange(110) < 40
    rows = {"score": score, "y": y, "w": np.where(score > 0.5, 1, 25)}
    (by_score,) = answers("target new { weight w }\nclaim sensitivity", new=rows)
    (by_outcome,) = answers(
        "target new { weight w }\nclaim sensitivity", new=rows | {"w": np.where(y, 1, 25)}
    )
    assert by_score.interval[0] < 40 / 65
    assert by_outcome.interval[0] == pytest.approx(0.025 ** (1 / 40), abs=1e-3)


@pytest.mark.parametrize("response", [lambda y: y, lambda y: 2 * np.tanh(y / 2)])
def test_a_real_outcome_past_the_sources_range_is_a_gap(response):
    random = np.random.default_rng(0)
    old, new = random.uniform(-2, 2, 2000), random.normal(1.5, 1, 2000)
    signals = [response(y) + 0.2 * random.normal(size=2000) for y in (old, new)]
    text = """variable y: real; model m predicts y; source old {}; target new {}
        assume invariant P(m | y); claim E[y]"""
    data = {"old": {"y": old, "m": signals[0]}, "new": {"m": signals[1]}}
    (answer,) = shiftspec.run(shiftspec.parse(text), data).claims
    assert answer.value is None
    assert answer.reason.startswith("support gap")


def test_two_margins_bound_a_claim_as_frechet_would():
    """The outcome is 1 just when both are: its share is that of their overlap, 0.6 + 0.7 - 1 to 0.6."""
    a, b = np.arange(400) % 2, np.arange(400) // 200
    text = """variable a, b: binary; source old {}; target new { P(a = 1) = 0.6; P(b = 1) = 0.7 }
        assume invariant P(y, score | a, b); claim accuracy"""
    (answer,) = answers(text, old={"a": a, "b": b, "y": a * b, "score": np.linspace(0.6, 0.9, 400)})
    assert (answer.bounds, answer.sharp) == (pytest.approx((0.3, 0.6)), True)


def test_a_number_measured_once_for_each_cluster_is_not_balanced_away():
    def draw(random):
        x = np.repeat(random.normal(size=30), 40)
        return {"c": np.arange(1200) // 40, "x": x, "score": expit(x), "y": coin(random, expit(x))}

    old, new = (draw(np.random.default_rng(seed)) for seed in (0, 1))
    text = """variable x: real; source old { cluster c }; target new { cluster c; observes x }
        assume invariant P(y, score | x); claim accuracy"""
    (answer,) = answers(text, old=old, new=new)
    assert answer.interval[0] < ((new["score"] >= 0.5) == new["y"]).mean() < answer.interval[1]


def test_no_row_takes_all_the_weight_where_verification_jumps():
    text = """variable x: real; target new {}; assume missing y at random given x
        claim P(y = 1); claim E[x | y = 0]"""
    for random in map(np.random.default_rng, range(25)):
        x = random.normal(size=2000)
        y = coin(random, expit(1.6 * x - 2.5))
        shown = np.where(coin(random, np.where(x > 1, 0.95, 0.03)), y, np.nan)
        found = answers(text, new={"x": x, "y": shown, "score": expit(x)})
        assert found[0].verdict == "bounded" or found[0].effective_n > 15


def test_an_estimate_cut_off_at_the_edge_keeps_its_error():
    spread = Spread(1.002, (0, 1), 0.003**2, np.inf, (0, 0))
    assert spread.limit(0, 0.975) < 1 - 1.96 * 0.003


def coverage(scenario, size, runs, claim):
    found = [scenario.run(size, seed, [claim]).claims[0].interval for seed in range(runs)]
    return np.mean([low <= scenario.truth[claim] <= high for low, high in found])


@pytest.mark.parametrize(
    ("name", "claim", "least"),
    [
        ("label shift, thin overlap in real strata", "auroc", 0.85),
        ("label shift, rare in the source", "log_loss", 0.9),
        ("label shift, rare in the source", "balanced_accuracy", 0.93),
        ("nonlinear, signs agree", "prevalence", 0.88),
    ],
)
def test_a_small_sample_is_not_confidently_wrong(name, claim, least):
    assert coverage(SCENARIOS[name], 200, 60, claim) >= least


def test_many_faint_products_are_fitted_together():
    random = np.random.default_rng(0)
    x = random.normal(size=(12, 3000)).astype(np.float32)
    margin = x[:6].sum(axis=0) * x[6:].sum(axis=0) / 12
    kinds = {"is_hint": np.zeros(12, bool), "is_real": np.ones(12, bool)}
    fit = Regression(x, coin(random, expit(margin)) * 1.0, np.ones(3000), logistic=True, **kinds)
    assert np.corrcoef(fit.margins(x), margin)[0, 1] > 0.75


def test_uneven_noise_is_not_taken_for_bends():
    counts = []
    for random in map(np.random.default_rng, range(10)):
        x = random.normal(size=(2, 2000)).astype(np.float32)
        costs = np.exp(0.8 * x[0]) * random.normal(size=2000)
        kinds = {"is_hint": np.zeros(2, bool), "is_real": np.ones(2, bool)}
        counts.append(len(Regression(x, costs, np.ones(2000), logistic=False, **kinds).terms))
    assert sum(counts) <= 5


def test_an_absolute_value_near_zero_is_covered():
    random, text = np.random.default_rng(0), "target new { }\nclaim abs(E[y] - 0.5)"
    found = [answers(text, new=scores_of(random, 400, 0.5))[0].interval for _ in range(300)]
    assert np.mean([low == 0 for low, _ in found]) >= 0.93


def test_clusters_drawn_alike_leave_no_gap():
    def population(random, size, is_target):
        clinic = np.arange(size) % 50
        x = random.normal(size=(50, 5))[clinic]
        return columns(x, clinic=clinic, score=expit(x[:, 0]), y=coin(random, expit(x[:, 0])))

    scenario = Scenario(population, **covariates(5), source="cluster clinic", target="cluster clinic")
    assert sum(bool(scenario.run(2000, seed, ["accuracy"]).claims[0].gap) for seed in range(10)) <= 1


def test_rows_of_no_weight_do_not_stand_in_for_a_covered_part():
    tables = SCENARIOS["linear"].draw(500, 0)
    outside = np.arange(500) < 400
    tables["new"] |= {"x0": tables["new"]["x0"] + 20 * outside, "w": outside * 1.0}
    text = SCENARIOS["linear"].text(["accuracy"], "weight w")
    assert shiftspec.run(shiftspec.parse(text), tables).claims[0].gap == pytest.approx(1)


def test_a_handful_of_target_rows_in_real_strata_says_little():
    scenario = replace(
        SCENARIOS["label shift in real strata"],
        sample_target=lambda rows, random: {name: rows[name][:4] for name in ("age", "score")},
    )
    assert coverage(scenario, 1500, 30, "prevalence") >= 0.9


def test_too_few_rows_leave_an_identified_claim_undecided_not_impossible():
    scenario = SCENARIOS["real outcome, label shift"]
    (answer,) = scenario.run(7, 0, ["mse"]).claims
    assert answer.verdict == "undecided" and "too few rows" in answer.finding.why


def test_a_loss_allows_for_a_tail_that_the_source_never_reaches():
    def population(random, size, is_target):
        x = random.normal(size=(size, 2)) + np.array([1.6 * is_target, 0])
        margin = 1.5 * x[:, 0] - 0.7 * np.maximum(x[:, 0] - 0.5, 0) ** 2 + x[:, 1]
        return columns(x, score=expit(x.sum(axis=1)), y=coin(random, expit(margin)))

    assert coverage(Scenario(population, **covariates(2)), 200, 60, "log_loss") >= 0.85


def test_weights_match_a_bumpy_target_that_a_line_cannot():
    random = np.random.default_rng(0)
    x = random.normal(size=(5, 1200)).astype(np.float32)

    def bumpy(x):
        return np.cos(1.5 * x[1]) * np.cos(x[3])

    is_target = random.uniform(size=1200) < expit(2 * bumpy(x))
    old, new = x[:, ~is_target], x[:, is_target]
    lent, wanted = np.ones(old.shape[1]), np.ones(new.shape[1])
    ratio = on_bumps(lent, np.hstack([old, new]), lent, wanted)
    before, after = (abs(np.average(bumpy(old), weights=w) - bumpy(new).mean()) for w in (lent, ratio))
    assert after < before / 4


def test_a_missed_case_weighs_as_cases_do_when_controls_are_weighted_up():
    _, width, _, _ = study("design: survey weights", 1000, 150, ["npv"])[0]["npv"]
    assert 0.85 < width < 1.3


def test_clusters_that_are_spread_out_do_not_hide_a_gap():
    scenario = replace(SCENARIOS["gap: a ball"], source="cluster ward", target="cluster ward")
    data = {name: rows | {"ward": np.arange(2000) % 60} for name, rows in scenario.draw(2000, 0).items()}
    (answer,) = shiftspec.run(shiftspec.parse(scenario.text(["accuracy"])), data).claims
    assert answer.gap == pytest.approx(0.2, abs=0.03)


@pytest.mark.parametrize("rounded", ["old", "new"])
def test_a_number_that_one_table_rounds_leaves_no_gap(rounded):
    scenario = SCENARIOS["linear"]
    data = scenario.draw(2000, 0)
    data[rounded]["x1"] = (2 * data[rounded]["x1"]).round() / 2
    (answer,) = shiftspec.run(shiftspec.parse(scenario.text(["accuracy"])), data).claims
    assert answer.verdict == "identified"
    assert answer.interval[0] < scenario.truth["accuracy"] < answer.interval[1]


def test_a_variable_that_the_source_never_records_is_the_gap_named():
    scenario = SCENARIOS["linear"]
    data = scenario.draw(500, 0)
    data["old"]["x1"][:], data["new"]["x1"][:150] = np.nan, np.nan
    (answer,) = shiftspec.run(shiftspec.parse(scenario.text(["accuracy"])), data).claims
    assert answer.gap_regions[0] == "not missing(x1)"


@pytest.mark.parametrize(
    "inside",
    [
        lambda x: x[0] - x[1] + x[2] + x[3] > 1,
        lambda x: np.abs(x[0] - x[1] + x[2] + x[3]) < 1,
        lambda x: (x[0] + x[1]) * (x[2] - x[3]) > 0.4,
    ],
)
def test_a_step_across_an_oblique_or_curved_edge_is_fitted(inside):
    random = np.random.default_rng(0)
    x, fresh = random.normal(size=(2, 6, 6000)).astype(np.float32)
    kinds = {"is_hint": np.zeros(6, bool), "is_real": np.ones(6, bool)}
    fit = Regression(x, coin(random, 0.2 + 0.5 * inside(x)) * 1.0, np.ones(6000), logistic=True, **kinds)
    assert np.mean((expit(fit.margins(fresh)) > 0.45) == inside(fresh)) > 0.95


@pytest.mark.parametrize("name", ["near-duplicate columns", "nonlinear, a score's cut-off"])
def test_a_shift_along_no_single_column_leaves_no_bias(name):
    (answer,) = SCENARIOS[name].run(20_000, 0, ["prevalence"]).claims
    assert answer.value == pytest.approx(SCENARIOS[name].truth["prevalence"], abs=0.01)


def rate_in_new(text, **data):
    return shiftspec.run(shiftspec.parse(f"variable y: binary\n{text}\nclaim P(y = 1)"), data).claims[0]


def test_a_hole_in_a_skewed_variable_is_a_gap():
    random = np.random.default_rng(0)
    old, new = np.exp(random.normal(10, 1.5, (2, 1500)))
    old = old[(old < 12_000) | (old > 25_000)]
    answer = rate_in_new(
        "variable income: real; source old {}; target new {}\nassume invariant P(y | income)",
        old={"income": old, "y": coin(random, np.full(len(old), 0.3))},
        new={"income": new},
    )
    assert answer.gap == pytest.approx(np.mean((new > 12_000) & (new < 25_000)), abs=0.01)


def test_the_edge_of_a_gap_keeps_the_digits_that_matter():
    old, new = (1_700_000_000 + np.linspace(0, end, 1000) for end in (2400, 3000))
    answer = rate_in_new(
        "variable time: real; source old {}; target new {}\nassume invariant P(y | time)",
        old={"time": old, "y": np.arange(1000) % 2},
        new={"time": new},
    )
    assert answer.gap_regions == ("time > 1700002400",)


def test_a_new_level_is_a_gap_even_with_few_clusters():
    random = np.random.default_rng(0)
    old, new = (
        {"ward": random.integers(wards, size=1500), "x": random.normal(size=1500), "id": np.arange(1500) % 3}
        for wards in (4, 5)
    )
    answer = rate_in_new(
        "variable ward: category; variable x: real; source old { cluster id }; target new { cluster id }\n"
        "assume invariant P(y | x, ward)",
        old=old | {"y": coin(random, np.full(1500, 0.3))},
        new=new,
    )
    assert answer.gap == pytest.approx(np.mean(new["ward"] == 4))


@pytest.mark.parametrize(
    ("draw", "is_skipped"),
    [
        (lambda random, size: random.integers(364, size=size) * 1.0, lambda time: time % 7 >= 5),
        (lambda random, size: random.uniform(0, 30, size), lambda time: time % 1 < 0.3),
    ],
    ids=["weekends", "nights"],
)
def test_many_small_holes_make_one_gap(draw, is_skipped):
    random = np.random.default_rng(0)
    old, new = draw(random, 4000), draw(random, 4000)
    old = old[~is_skipped(old)]
    answer = rate_in_new(
        "variable time: real; source old {}; target new {}; assume invariant P(y | time)",
        old={"time": old, "y": coin(random, np.full(len(old), 0.3))},
        new={"time": new},
    )
    assert answer.gap == pytest.approx(is_skipped(new).mean(), abs=0.02)


def out_of_range(random, size, is_target):
    """Each of 40 assays has its own limit, past which risk is high and the target has more rows."""
    assay, x = random.integers(40, size=3 * size), random.normal(size=3 * size)
    is_high = x > np.cos(assay)
    kept = np.flatnonzero(is_high | (random.uniform(size=3 * size) < 1 - 0.75 * is_target))[:size]
    return {"assay": assay[kept], "x": x[kept], "y": coin(random, 0.1 + 0.5 * is_high[kept])}


def test_a_range_that_differs_by_level_leaves_no_bias_and_refutes_nothing():
    random = np.random.default_rng(0)
    old, new = (out_of_range(random, 10_000, is_target) for is_target in (False, True))
    text = (
        "variable x: real; variable assay: category; source old {}; target new {}\n"
        "assume invariant P(y | assay, x)"
    )
    answer = rate_in_new(text, old=old, new={"assay": new["assay"], "x": new["x"]})
    assert answer.value == pytest.approx(new["y"].mean(), abs=0.02)
    labelled = shiftspec.parse(f"variable y: binary\n{text}; claim P(y = 1)")
    assert shiftspec.run(labelled, {"old": old, "new": new}).assumptions[0].status == "not_rejected"
