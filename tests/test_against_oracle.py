"""Random finite specs against brute force. SHIFTSPEC_CASES=4000 runs the long version."""

import os
import random

import numpy as np
import pytest

import oracle
import shiftspec

CASES = int(os.environ.get("SHIFTSPEC_CASES", 120))
BATCHES = 8


def answer_to(lines):
    return shiftspec.check(shiftspec.parse("\n".join(lines))).claims[0]


def law(case, cells):
    found = dict.fromkeys(case.cells, 0.0)
    for cell in cells:
        found[tuple(cell.at[name] for name in case.names)] += cell.p
    return np.array(list(found.values()))


def check_worlds(case, answer):
    assert len(answer.worlds) == 2
    laws = [(law(case, world.source), law(case, world.target)) for world in answer.worlds]
    for world, (source, target) in zip(answer.worlds, laws, strict=True):
        assert oracle.is_world(case, source, target)
        bottom = case.indicator(case.condition)
        assert world.value == pytest.approx(
            target @ (case.indicator(case.event) * bottom) / (target @ bottom), abs=1e-6
        )
        assert case.source is None or source == pytest.approx(
            [float(p) for p in case.source.values()], abs=1e-7
        )
        assert case.banned is None or source @ case.indicator(dict([case.banned])) < 1e-9
    assert answer.worlds[1].value - answer.worlds[0].value > 1e-6
    assert laws[0][0] == pytest.approx(laws[1][0], abs=1e-7)
    assert all(abs(row @ laws[1][1]) < 1e-7 for row in case.shown(laws[0][1]))


def check_with_numbers(case, answer):
    expected = oracle.solve(case, np.array([float(p) for p in case.source.values()]))
    if expected in ("refuted", "undefined"):
        assert answer.verdict == {"refuted": "refuted", "undefined": "undecided"}[expected]
        assert expected == "refuted" or "undefined" in answer.reason
    elif expected[1] - expected[0] < 1e-9:
        assert (answer.verdict, answer.value) == ("identified", pytest.approx(expected[0], abs=1e-6))
        assert answer.exact is not None
    else:
        assert answer.verdict == ("impossible" if expected[1] - expected[0] > 1 - 1e-9 else "bounded")
        assert (answer.bounds, answer.sharp) == (pytest.approx(expected, abs=1e-6), True)
        check_worlds(case, answer)


def check_without_numbers(case, answer):
    ranges = [oracle.solve(case, *oracle.generic_world(case, seed)) for seed in range(2)]
    if "undefined" in ranges:
        return
    if answer.verdict == "identified":
        assert max(high - low for low, high in ranges) < 1e-6
    else:
        assert answer.verdict in ("bounded", "impossible")
        check_worlds(case, answer)
        # Assumptions that a random source can meet only with a copy of itself also admit other, less generic,
        # worlds.
        assert len(case.assumptions) > 1 or max(high - low for low, high in ranges) > 1e-7


@pytest.mark.parametrize("batch", range(BATCHES))
@pytest.mark.parametrize("numbers", [True, False], ids=["numbers", "samples"])
def test_random_specs(numbers, batch):
    wrong, undecided = [], []
    for seed in range(batch, CASES, BATCHES):
        case = oracle.random_case(seed, numbers)
        try:
            answer = answer_to(case.statements())
            if answer.verdict == "undecided" and "undefined" not in answer.reason:
                undecided.append(seed)
            else:
                (check_with_numbers if numbers else check_without_numbers)(case, answer)
        except AssertionError as error:
            wrong.append((seed, str(error)[:150]))
    print(f"undecided: {undecided}")
    assert not wrong
    assert len(undecided) <= max(1, CASES / BATCHES / 100)


@pytest.mark.parametrize("seed", range(1000, 1030))
def test_names_and_order_change_nothing(seed):
    case = oracle.random_case(seed, seed % 2)
    shuffled = case.statements({"a": "weight", "b": "source", "c": "a"}.get)
    random.Random(seed).shuffle(shuffled)
    first, second = answer_to(case.statements()), answer_to(shuffled)
    assert (first.verdict, first.exact, first.uses) == (second.verdict, second.exact, second.uses)
    assert first.bounds == (second.bounds and pytest.approx(second.bounds, abs=1e-7))


def test_a_conflict_that_the_solver_needs_a_second_try_for():
    case = oracle.random_case(530, True)
    check_with_numbers(case, answer_to(case.statements()))


@pytest.mark.parametrize("seed", [847, 2531])
def test_a_world_with_a_chance_independence_proves_nothing(seed):
    case = oracle.random_case(seed, False)
    check_without_numbers(case, answer_to(case.statements()))


def test_an_invariance_that_holds_in_a_subgroup_cannot_unmix_that_subgroup():
    case = oracle.random_case(3341, False)
    check_without_numbers(case, answer_to(case.statements()))
