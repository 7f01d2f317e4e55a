"""The syntax of `.shift` files."""

from pathlib import Path

GRAMMAR = Path(__file__).with_name("shiftspec.lark")
