"""The manual's examples, run in the order that a reader meets them."""

import re
import shlex
import shutil

import pytest

import shiftspec
from helpers import EXAMPLE, ROOT, cli
from test_gallery import test_answers as has_its_answers

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(sh|shift|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page", [p for p in PAGES[1:] if BLOCK.search(p.read_text("utf-8"))], ids=lambda p: p.stem
)
def test_examples(page, tmp_path, monkeypatch):
    shutil.copytree(EXAMPLE.parent, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    for language, text in BLOCK.findall(page.read_text("utf-8")):
        if language == "python":
            exec(text, {})
        elif language == "shift":
            (tmp_path / "site.shift").write_text(text)
            has_its_answers(tmp_path / "site.shift")
        else:
            for line in text.splitlines():
                status = line.partition("# exit status ")[2] or 0
                assert cli(*shlex.split(line, comments=True)[1:]).exit_code == int(status), line


def test_the_readme_shows_what_the_example_prints():
    shown = re.search(r"```text\n(.*?)```", PAGES[0].read_text("utf-8"), re.DOTALL)[1]
    assert set(shown.splitlines()) <= set(cli("run", EXAMPLE).output.splitlines())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links(page):
    links = re.findall(r"\]\(([^)#]+)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


@pytest.mark.parametrize(
    ("name", "verdicts"),
    [
        ("gallbladder/before_rollout", ["identified", "impossible", "identified", "holds", "bounded"]),
        ("gallbladder/after_rollout", ["holds", "identified", "identified"]),
        ("gallbladder/audit", ["identified", "holds", "identified", "fails"]),
        ("temperature/summer_to_winter", ["bounded", "identified"]),
    ],
)
def test_the_generated_examples(name, verdicts):
    report = shiftspec.run(ROOT / "specs" / f"{name}.shift")
    assert [answer.outcome or answer.verdict for answer in report.claims] == verdicts
