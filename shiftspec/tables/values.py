"""One column's raw values to numbers, dates or labels. What is ambiguous is an error, never a guess."""

import math
import re
from collections.abc import Callable, Collection, Sequence
from datetime import date, datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shiftspec.language.printing import EPOCH
from shiftspec.language.scope import canonical_level
from shiftspec.law.rows import Array

BLANKS = frozenset({"", "na", "n/a", "nan", "null", "?", ".", "-", "#n/a", "<na>", "nat", "\\n"})
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_GROUPED = {mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}([{mark}]\d{{3}})+") for mark in ".,"}
_DATE_FORMATS = (
    "%Y-%m-%d",
    "%Y%m%d",
    "%d-%m-%Y",
    "%m-%d-%Y",
    "%d-%m-%y",
    "%m-%d-%y",
    "%d-%b-%Y",
    "%d-%b-%y",
    "%b-%d-%Y",
    "%d-%B-%Y",
    "%B-%d-%Y",
    "%Y-%m",
)


class BadValue(Exception):
    def __init__(self, position: int, problem: str, hint: str = "") -> None:
        self.position, self.problem, self.hint = position, problem, hint


def as_numpy(values: Any, dtype: type, fill: float) -> Array:
    """Straight from the buffers: Arrow's own conversion imports pandas, which costs more than most runs."""
    found: Array = np.frombuffer(
        values.buffers()[1] or b"", dtype, len(values), values.offset * np.dtype(dtype).itemsize
    )
    if values.null_count:
        return np.where(as_numpy(pc.is_null(values).cast(pa.uint8()), np.uint8, 0), fill, found).astype(dtype)
    return found


def _is_text(values: Any) -> bool:
    return bool(pa.types.is_string(values.type) or pa.types.is_large_string(values.type))


def is_nested(values: Any) -> bool:
    return bool(pa.types.is_nested(values.type) or pa.types.is_binary(values.type))


def simple(values: Any) -> Any:
    if pa.types.is_dictionary(values.type):
        values = (
            values.dictionary.cast(pa.string()).take(values.indices)
            if pa.types.is_string_view(values.type.value_type)
            else values.dictionary_decode()
        )
    if is_nested(values):
        raise BadValue(0, f"values of type {values.type} cannot be used")
    return (
        values.cast(pa.string())
        if pa.types.is_string_view(values.type) or pa.types.is_null(values.type)
        else values
    )


def distinct_texts(values: Any) -> tuple[list[str], Array]:
    """The distinct values as trimmed text, in order of first appearance, and which one each row has."""
    values = simple(values)
    encoded = (values.cast(pa.float32()) if pa.types.is_float16(values.type) else values).dictionary_encode(
        null_encoding="encode"
    )
    texts = [(text or "").strip() for text in encoded.dictionary.cast(pa.string()).to_pylist()]
    return texts, as_numpy(encoded.indices, np.int32, 0)


def by_text(values: Any, convert: Callable[[list[str]], Sequence[float]], dtype: type) -> Array:
    """Convert each distinct value once."""
    texts, which = distinct_texts(values)
    try:
        return np.asarray(np.array(convert(texts), dtype)[which])
    except BadValue as error:
        raise BadValue(int((which == error.position).argmax()), error.problem, error.hint) from None


def is_blank(text: str, extra: Collection[str]) -> bool:
    return text.casefold() in BLANKS or canonical_level(text.replace(",", ".")) in extra or text in extra


def _decimal_mark(texts: Sequence[str], decimal_comma: bool) -> str:
    """`1,234` alone could be either; one value such as `0,5` or `1,234.5` settles the column."""
    proofs: dict[str, int] = {}
    for place, text in enumerate(texts):
        mark = "." if text.rfind(".") > text.rfind(",") else "," if "," in text else ""
        if mark and text.count(mark) > 1:
            proofs.setdefault(",."[mark == ","], place)
        elif mark and not _GROUPED[mark].fullmatch(text):
            proofs.setdefault(mark, place)
    if len(proofs) > 1:
        raise BadValue(
            max(proofs.values()),
            f"`{texts[max(proofs.values())]}` and `{texts[min(proofs.values())]}` use different decimal "
            "marks",
        )
    expected = "," if decimal_comma else "."
    doubtful = next((place for place, text in enumerate(texts) if ",."[expected == ","] in text), None)
    if not proofs and doubtful is not None:
        raise BadValue(
            doubtful,
            f"`{texts[doubtful]}` could be a decimal or a number of thousands",
            "save it without thousands separators, with a decimal point",
        )
    return next(iter(proofs), expected)


def _parsed_numbers(texts: Sequence[str], extra: Collection[str], decimal_comma: bool) -> list[float]:
    tidy = [
        ""
        if is_blank(text, extra) or text.casefold() == "none"
        else re.sub(r"(?<=\d)[ '\u00a0\u202f](?=\d{3}|%)", "", text).replace("\u2212", "-")
        for text in texts
    ]
    for place, text in enumerate(tidy):
        if text and not re.fullmatch(r"[-+.,\deE]+%?", text):
            raise BadValue(
                place,
                f"`{texts[place][:60]}` is not a number",
                f'if it means blank, add `na "{texts[place][:60]}"`',
            )
    mark = _decimal_mark([text.rstrip("%") for text in tidy], decimal_comma)
    group = ",."[mark == ","]
    numbers = []
    for place, text in enumerate(tidy):
        plain = text.rstrip("%").replace(group, "").replace(mark, ".")
        if text and not (
            _NUMBER.fullmatch(plain)
            and (group not in text or _GROUPED[group].fullmatch(text.rstrip("%").partition(mark)[0]))
        ):
            raise BadValue(place, f"`{texts[place][:60]}` is not a number")
        numbers.append(
            float(f"{plain}e-2" if text.endswith("%") and "e" not in plain.lower() else plain)
            if text
            else math.nan
        )
    return numbers


def _quick_numbers(values: Any) -> Array | None:
    """Plain numbers, perhaps with blanks and padding, are converted without a Python loop."""
    for attempt in range(2):
        try:
            return as_numpy(values.cast(pa.float64(), safe=False), np.float64, math.nan)
        except pa.ArrowInvalid:
            if attempt:
                return None
            values = pc.replace_substring_regex(
                pc.utf8_trim_whitespace(values), r"(?i)^(|na|n/a|null|none|\?|\.|-|#n/a)$", "nan"
            )
    return None


def numbers(values: Any, extra: Collection[str], decimal_comma: bool) -> Array:
    values = simple(values)
    if pa.types.is_temporal(values.type):
        raise BadValue(0, "this holds dates or times, and numbers are needed")
    if pa.types.is_float32(values.type) or pa.types.is_decimal(values.type):
        # so that a stored 0.3 is 0.3, and not just under a threshold of 0.3
        values = values.cast(pa.string())
    doubtful = (
        decimal_comma
        and _is_text(values)
        and not pc.any(
            pc.match_substring_regex(values, r"(^|[^\d])0?\.\d|\.(\d{1,2}|\d{4,})($|\D)|\d{4}\.")
        ).as_py()
    )
    found = None if doubtful and pc.any(pc.match_substring(values, ".")).as_py() else _quick_numbers(values)
    if found is None:
        found = by_text(values, lambda texts: _parsed_numbers(texts, extra, decimal_comma), np.float64)
    if codes := [float(text) for text in extra if _NUMBER.fullmatch(text)]:
        found = np.where(np.isin(found, codes), math.nan, found)
    if (huge := np.abs(found) > 1e150).any():
        raise BadValue(int(huge.argmax()), f"`{found[huge.argmax()]}` is not a usable number")
    return found


class DateReader:
    """Keeps the formats that have fitted every value so far."""

    def __init__(self, extra: Collection[str]) -> None:
        self.extra, self.formats = extra, list(_DATE_FORMATS)

    def __call__(self, values: Any) -> Array:
        values = simple(values)
        if pa.types.is_temporal(values.type):
            values = values.cast(pa.date32(), safe=False)
        elif _is_text(values):
            values = pc.replace_substring_regex(values, r"[T ]+\d{1,2}:\d\d.*$", "")
        return by_text(values, self.days, np.float64)

    def days(self, texts: Sequence[str]) -> list[float]:
        readings: dict[str, list[float]] = {pattern: [] for pattern in self.formats}
        for place, text in enumerate(texts):
            for pattern in list(readings):
                try:
                    day: date | None = (
                        None
                        if is_blank(text, self.extra)
                        else datetime.strptime(re.sub(r"[-/., ]+", "-", text), pattern).date()
                    )
                    readings[pattern].append(math.nan if day is None else (day - EPOCH).days)
                except ValueError:
                    del readings[pattern]
            if not readings:
                raise BadValue(
                    place,
                    f"`{text[:60]}` is not a date{' written like those above it' * bool(place)}",
                    "write dates as 2026-06-01",
                )
        self.formats = list(readings)
        first, *others = readings.values()
        for other in others:
            if differing := [
                k for k, (a, b) in enumerate(zip(first, other, strict=True)) if a != b and not math.isnan(a)
            ]:
                raise BadValue(
                    differing[0],
                    f"in `{texts[differing[0]]}`, day and month could swap, and no other row settles it",
                    "write dates as 2026-06-01",
                )
        return first


def keys(columns: Sequence[Any]) -> Any:
    """One text for each row of identifying columns, in which `63`, `63.0` and ` 63` agree.

    Null if any is blank.
    """
    texts = [
        pc.replace_substring_regex(
            pc.utf8_trim_whitespace(simple(c).cast(pa.large_string())), r"^(-?\d+)[.,]0+$", r"\1"
        )
        for c in columns
    ]
    texts = [
        pc.if_else(
            pc.match_substring_regex(text, r"(?i)^(|na|nan|null|\?)$"), pa.nulls(len(text), text.type), text
        )
        for text in texts
    ]
    return (
        texts[0]
        if len(texts) == 1
        else pc.binary_join_element_wise(*texts, pa.scalar(" / ", pa.large_string()))
    )
