import hashlib
import os
import re
import shutil
import subprocess

import pytest

import shiftspec
from helpers import EXAMPLE, cli, needs, run, scored

MARKUP = "<img src=x onerror=document.title='run'>$x^$"
MEASURE = """<script>onload = () => document.title = JSON.stringify([
  document.documentElement.scrollWidth <= innerWidth,
  [...document.querySelectorAll('svg')].filter(plot => plot.getBoundingClientRect().width > 150).length > 5,
  performance.getEntriesByType('resource').length])</script>"""


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / "report.html"
    assert cli("run", EXAMPLE, "--html", path).exit_code == 0
    return path.read_text(encoding="utf-8")


def test_the_page_can_be_reproduced_and_needs_nothing_else(page):
    assert hashlib.sha256((EXAMPLE.parent / "source.csv").read_bytes()).hexdigest() in page
    assert all(word in page for word in ("one survey and one laboratory", "Calibration", "Discrimination"))
    assert not re.search(r'(src|href)="(?!#|data:)|<script', page)


@needs(shutil.which("chromium"), "Chromium")
@pytest.mark.parametrize("width", [500, 1300])
def test_the_page_lays_out_in_a_browser(page, tmp_path, width):
    # The page's own policy forbids scripts, so it is lifted in this copy to take the measurements.
    (copy := tmp_path / "a.html").write_text(
        re.sub(r"<meta http-equiv[^>]*>", "", page) + MEASURE, encoding="utf-8"
    )
    options = ["--headless", "--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    options += [
        f"--user-data-dir={tmp_path}",
        f"--window-size={width},900",
        *["--no-sandbox"] * (os.geteuid() == 0),
    ]
    shown = subprocess.run(
        ["chromium", *options, "--dump-dom", copy.as_uri()], capture_output=True, timeout=120
    )
    assert b"<title>[true,true,0]</title>" in shown.stdout


def test_text_from_the_data_stays_text():
    text = (
        "variable y: binary; variable site: category; model risk predicts y; target new {}; "
        "claim brier by site"
    )
    report = run(text, new=scored(100) | {"site": [MARKUP, "b"] * 50})
    for html in report.to_html(), report._repr_html_():
        assert "<img" not in html
        assert "&lt;img" in html


def test_a_report_converts_to_a_frame():
    frame = (report := shiftspec.run(EXAMPLE)).to_frame()
    assert frame["value"].tolist() == [answer.value for answer in report.claims]
