"""Colour and progress. Both vanish when the output is not a terminal."""

import os
import re
import sys
import time

import click

from shiftspec.language.diagnostics import printable

QUIET_SECONDS = 1.5
_COLOURS = {
    "holds": "green",
    "fails": "red",
    "refuted": "red",
    "error": "red",
    "open": "yellow",
    "impossible": "yellow",
    "undecided": "yellow",
    "warning": "yellow",
}
_MARKED = re.compile(rf"^(error|warning)(?=:)|(?:(?<=  )|(?<=, ))({'|'.join(_COLOURS)})$", re.MULTILINE)


def highlighted(text: str) -> str:
    return (
        text
        if os.environ.get("NO_COLOR")
        else _MARKED.sub(lambda word: click.style(word[0], fg=_COLOURS[word[0]], bold=True), text)
    )


class Progress:
    """One line on standard error, rewritten in place once a run has taken a while."""

    def __init__(self) -> None:
        self.start, self.shown = time.monotonic(), False

    def __call__(self, text: str) -> None:
        elapsed = time.monotonic() - self.start
        if elapsed > QUIET_SECONDS and sys.stderr.isatty():
            click.echo(f"\r\x1b[K{elapsed:.0f}s {printable(text)[-70:]}", err=True, nl=False)
            self.shown = True

    def clear(self) -> None:
        if self.shown:
            click.echo("\r\x1b[K", err=True, nl=False)
            self.shown = False
