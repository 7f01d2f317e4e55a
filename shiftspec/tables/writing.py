"""Writing files: whole or not at all, never over an input, and never as a spreadsheet formula."""

import glob
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from shiftspec.language.diagnostics import fault
from shiftspec.language.spec import Spec

_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


def refuse_inputs(path: Path, spec: Spec) -> None:
    """A new file that a spec's pattern would match is as bad: the next run would read it."""
    designs = [design for domain in spec.domains for design in domain.samples]
    patterns = [
        spec.folder / name for d in designs for name in (d.path, *(join.path for join in d.joins)) if name
    ]
    files = [
        Path(spec.path),
        *patterns,
        *(Path(found) for pattern in patterns for found in glob.glob(str(pattern), recursive=True)),
    ]
    if any(path.exists() and file.exists() and path.samefile(file) for file in files) or any(
        fnmatch(str(path.resolve()), str(pattern.resolve())) for pattern in patterns
    ):
        raise fault(
            "wrong-call",
            f"{path} is an input of {spec.path}, and will not be overwritten",
            hint="choose another name",
        )


def write_whole(path: Path, write: Callable[[Path], object]) -> None:
    try:
        with tempfile.TemporaryDirectory(dir=path.resolve().parent, prefix=".shiftspec-") as folder:
            write(draft := Path(folder) / path.name)
            if path.exists():
                draft.chmod(path.stat().st_mode)
            os.replace(draft, path.resolve())
    except OSError as error:
        raise fault("unwritable-file", f"cannot write {path}: {error.strerror or error}") from None


def joined_table(parts: Iterable[Mapping[str, Any]]) -> Any:
    import pyarrow as pa

    return pa.concat_tables([pa.table(dict(part)) for part in parts], promote_options="permissive")


def write_table(table: Any, path: Path) -> None:
    import pyarrow as pa
    import pyarrow.compute as pc
    from pyarrow import csv, parquet

    if path.suffix.lower() == ".parquet":
        return write_whole(path, lambda draft: parquet.write_table(table, draft))

    def as_text(column: Any) -> Any:
        if not (pa.types.is_string(column.type) or pa.types.is_large_string(column.type)):
            return column
        return pc.if_else(
            pc.match_substring_regex(column, _NUMBER),
            column,
            pc.replace_substring_regex(column, _FORMULA, r"'\1"),
        )

    safe = pa.table(
        [as_text(column) for column in table.columns],
        [re.sub(_FORMULA, r"'\1", name) for name in table.column_names],
    )
    return write_whole(path, lambda draft: csv.write_csv(safe, draft))
