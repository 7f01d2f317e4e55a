"""Every spec in the gallery gives the answers written beside its claims, after `#=>`."""

import re
from fractions import Fraction
from pathlib import Path

import pytest

import shiftspec

SPECS = Path(__file__).parent.parent / "specs"
ANNOTATED = sorted(path for path in SPECS.glob("*/*.shift") if "#=>" in path.read_text(encoding="utf-8"))


def near(text):
    return pytest.approx(float(Fraction(text)), abs=1e-6)


def meets(claim, word):
    if word in ("identified", "bounded", "impossible", "refuted", "undecided"):
        return claim["verdict"] == word
    if word in ("holds", "fails", "open"):
        return claim["outcome"] == word
    if word == "unidentified":
        return claim["verdict"] in ("bounded", "impossible")
    if word == "worlds":
        totals = [
            sum(cell["p"] for cell in world[side])
            for world in claim["worlds"]
            for side in ("source", "target")
        ]
        return (
            totals == pytest.approx([1] * 4)
            and claim["worlds"][1]["value"] > claim["worlds"][0]["value"] + 1e-6
        )
    if word == "repairs":
        return bool(claim["repairs"])
    if word.startswith("uses"):
        return set(claim["uses"]) == set(word.split()[1:])
    if word.startswith("gap"):
        return claim["gap"] == near(word.split()[1])
    if word.startswith("["):
        return claim["bounds"] == [near(end) for end in word[1:-1].split(", ")] and claim["sharp"]
    return claim["value"] == near(word) and ("." in word or claim["exact"] == word)


@pytest.mark.parametrize("path", ANNOTATED, ids=lambda path: path.stem)
def test_answers(path):
    claims, unmet = shiftspec.check(path).to_dict()["claims"], []
    for name, expected in re.findall(
        r"^claim (\w+):.*#=> (.*)$", path.read_text(encoding="utf-8"), re.MULTILINE
    ):
        for target, _, words in (part.rpartition(": ") for part in expected.split("; ")):
            claim = next(c for c in claims if c["name"] == name and target in ("", c["target"]))
            got = {
                key: claim[key]
                for key in ("verdict", "outcome", "exact", "value", "bounds", "sharp", "uses", "reason")
                if claim[key]
            }
            unmet += [
                f"{name} {target}: {word}, not {got}"
                for word in re.findall(r"uses .*|\[.*?\]|gap \S+|\S+", words)
                if not meets(claim, word)
            ]
    assert not unmet, "\n".join(unmet)
