import random
import re

import pytest

import shiftspec
from helpers import ROOT, check, cli, faults
from shiftspec.language.formatting import formatted

HEAD = """variable y: binary; variable site: {north, south}; variable age: real
model risk predicts y
source old { observes y, site, age, risk }
target new { observes site, age, risk }
"""
SPECS = sorted(ROOT.glob("specs/*/*.shift"))


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("claim acuracy", "accuracy"),
        ("claim accuracy where site = nort", "north"),
        ("assume invariant P(y | stie)", "site"),
        ("assume invariant P(y | y, site)", "both sides"),
        ("assume covariate shift", "invariant P("),
        ("assume graph { y -> site; site -> y }", "cycle"),
        ("let a = b + 1; let b = a", "itself"),
        ("claim mse", "brier"),
        ("claim accuracy >= 9^9^9^9", "large"),
        ("claim " + "(" * 5000 + "accuracy" + ")" * 5000, "nest"),
    ],
    ids=lambda text: text[:30],
)
def test_a_mistake_is_placed_and_explained(line, words):
    error = faults(shiftspec.parse, HEAD + line)
    assert error.diagnostics[0].line == 5
    assert words in f"{error.diagnostics[0].message} {error.diagnostics[0].hint}"


def test_all_errors_come_in_one_run():
    error = faults(shiftspec.parse, HEAD + "claim >= 3\nclaim acuracy\nassume invariant P(y |\n")
    assert {5, 6} < {diagnostic.line for diagnostic in error.diagnostics}


def test_a_huge_spec_is_refused():
    assert "limit" in str(faults(shiftspec.parse, "# padding\n" * 200_000))


def test_any_text_gives_a_spec_or_a_diagnostic_without_token_names():
    chance = random.Random(0)
    texts = [re.findall(r"\w+|\s+|.", re.sub("#.*", "", path.read_text(encoding="utf-8"))) for path in SPECS]
    refused = 0
    for _ in range(1000):
        words = list(chance.choice(texts))
        for _ in range(chance.randint(1, 3)):
            place = chance.randrange(len(words))
            other = chance.choice([*chance.choice(texts), "\0", '"', "1e999", "\u00e9"])
            words[place : place + chance.randint(0, 2)] = [other]
        try:
            shiftspec.parse("".join(words))
        except shiftspec.SpecError as error:
            refused += 1
            assert error.diagnostics
            assert not re.search(r"LPAR|RPAR|LBRACE|RBRACE|__ANON|\$END", str(error))
    assert 500 < refused < 1000


@pytest.mark.parametrize("path", SPECS, ids=lambda path: path.stem)
def test_formatting_is_idempotent_and_keeps_comments_and_meaning(path):
    def meaning(text):
        spec = shiftspec.parse(text)
        return (
            [claim.text for claim in spec.claims],
            [str(a.body) for a in spec.assumptions],
            [*spec.variables],
        )

    text = path.read_text(encoding="utf-8")
    tidy = formatted(text)
    assert formatted(tidy) == tidy
    assert re.findall("#.*", tidy) == re.findall("#.*", text)
    assert meaning(tidy) == meaning(text)


def test_fmt_writes_only_when_asked(tmp_path):
    path = tmp_path / "a.shift"
    path.write_text(untidy := HEAD + "claim   accuracy>=0.9 # why\n")
    assert (cli("fmt", "--check", path).exit_code, path.read_text()) == (1, untidy)
    assert cli("fmt", path).exit_code == 0
    assert "claim accuracy >= 0.9" in path.read_text()
    assert cli("fmt", "--check", path).exit_code == 0


def test_an_unused_assumption_is_pointed_out():
    report = check(HEAD + "assume invariant P(y | risk)\nassume invariant P(age)\nclaim accuracy")
    assert [(d.code, d.line) for d in report.diagnostics] == [("unused-assumption", 6)]
