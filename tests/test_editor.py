"""The language server, over its real protocol."""

import json
import re
import subprocess
import sys
from itertools import count

import pytest

from helpers import ROOT, check

TEXT = """variable y: binary; variable site: {north, south}
source old { observes y, site }
target new { observes site }
claim   P(y = 1)
"""
CLAIM = {"line": 3, "character": 2}


class Editor:
    def __init__(self, server, uri):
        self.server, self.document, self.numbers = server, {"uri": uri}, count()

    def send(self, method, parameters, **more):
        body = json.dumps({"jsonrpc": "2.0", "method": method, "params": parameters, **more}).encode()
        self.server.stdin.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
        self.server.stdin.flush()
        header = b"".join(iter(lambda: self.server.stdout.readline() or b"\r\n", b"\r\n"))
        return json.loads(self.server.stdout.read(int(re.search(rb"Length: (\d+)", header)[1])))

    def ask(self, what, **parameters):
        parameters["textDocument"] = self.document
        return self.send(f"textDocument/{what}", parameters, id=next(self.numbers))["result"]

    def type(self, text):
        change = {"textDocument": self.document | {"version": 2}, "contentChanges": [{"text": text}]}
        return self.send("textDocument/didChange", change)["params"]["diagnostics"]


@pytest.fixture
def editor(tmp_path):
    command = [sys.executable, "-m", "shiftspec", "lsp"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        editor = Editor(server, (tmp_path / "a.shift").as_uri())
        editor.send("initialize", {"capabilities": {}, "processId": None}, id="start")
        opened = editor.document | {"languageId": "shiftspec", "version": 1, "text": TEXT}
        editor.send("textDocument/didOpen", {"textDocument": opened})
        yield editor
        server.kill()


def applied(text, edit):
    lines = [*text.splitlines(keepends=True), ""]
    start, end = (
        len("".join(lines[: edit["range"][side]["line"]])) + edit["range"][side]["character"]
        for side in ("start", "end")
    )
    return text[:start] + edit["newText"] + text[end:]


def test_diagnostics_follow_the_typing(editor):
    (found,) = editor.type(TEXT + "claim P(site = nort)")
    assert found["range"]["start"] == {"line": 4, "character": 15}
    offered = editor.ask("completion", position={"line": 4, "character": 19})
    assert [item["label"] for item in offered] == ["north", "south"]
    assert editor.type(TEXT) == []


def test_hover_and_formatting(editor):
    assert "impossible" in editor.ask("hover", position=CLAIM)["contents"]["value"]
    (edit,) = editor.ask("formatting", options={"tabSize": 2, "insertSpaces": True})
    assert "claim P(y = 1)" in applied(TEXT, edit)


def test_every_quick_fix_identifies_the_claim(editor):
    actions = editor.ask("codeAction", range={"start": CLAIM, "end": CLAIM}, context={"diagnostics": []})
    assert len(actions) >= 2
    for action in actions:
        ((edit,),) = action["edit"]["changes"].values()
        assert check(applied(TEXT, edit)).claims[0].verdict == "identified"


def test_the_highlighter_knows_every_statement():
    patterns = (ROOT / "grammar" / "editors" / "shiftspec.tmLanguage.json").read_text(encoding="utf-8")
    assert json.loads(patterns)["fileTypes"] == ["shift"]
    assert {"variable", "model", "source", "target", "assume", "claim"} <= set(
        re.findall(r"[a-z]+", patterns)
    )
