"""Computes a source of type `python`: it calls a function of the user's project, and collects its rows."""

import json
import re
import sys
import traceback
import types
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl
from polars.exceptions import PanicException

from dataset_platform import log
from dataset_platform.config.models.derived import COMPUTE_OVER_ALL_ROWS, KEEP_EACH_RESULT, PythonSource
from dataset_platform.config.project import DatasetSpec
from dataset_platform.connections.context import ConnectionContext, connection_context
from dataset_platform.db.duckdb_sandbox import BATCH_ROWS
from dataset_platform.errors import Rejected, SourceError, is_disk_full
from dataset_platform.sources.derived.fingerprint import code_files
from dataset_platform.sources.derived.function_access import running_function_of
from dataset_platform.sources.derived.function_client import Client, Cursor, cursor_text
from dataset_platform.sources.derived.inputs import InputTable
from dataset_platform.sources.derived.result import DerivedResult

UserFunction = Callable[..., Any]

SAMPLE_ROWS = 500
_MODULE_NAME = "dsp_function"
_CROSS_ROW_METHOD = re.compile(
    r"\.(?:group_?by\w*|agg|over|pivot\w*|unique\w*|n_unique|drop_duplicates|is_(?:unique|duplicated|\w+_distinct)"
    r"|value_counts|head|tail|limit|slice|sample|top_k\w*|bottom_k\w*|gather\w*|first|last|len|count|sum|mean|median"
    r"|min|max|std|var|quantile|rank|shift|diff|cum\w+|rolling\w*|ewm\w*|interpolate\w*|\w+ward_fill|with_row_index"
    r"|implode|sql|execute)\(|\.(?:height|shape)\b|\bstrategy ?="
)
"""Calls whose result for one row can depend on other rows."""


def compute(
    dataset: DatasetSpec, source: PythonSource, inputs: Sequence[InputTable], scratch: Path, result: DerivedResult
) -> None:
    """Call the function with each input as a keyword argument, and add its rows to `result`."""
    root = dataset.project.root
    tables = {table.id.lower(): table for table in inputs}
    frames = {parameter: tables[parameter.lower()].scan() for parameter in source.inputs}
    files = code_files(root, source)
    connection = connection_context(dataset.project, source.connection) if source.connection else None
    cursor = Cursor(json.loads(result.cursor or "null"))
    with ExitStack() as stack:
        given: dict[str, object] = {"cursor": cursor} if source.keep_cursor else {}
        if connection:
            stack.enter_context(connection.redacting_errors())
            given["connection"] = stack.enter_context(closing(Client(connection)))
        stack.enter_context(running_function_of(dataset))
        stack.enter_context(_running_user_code(root, source.function, connection))
        stack.enter_context(_unloading_after(root, files[1:]))
        function = partial(_load_function(root, source.function), **given)
        returned = function(**frames)
        incremental = [parameter for parameter in source.inputs if tables[parameter.lower()].is_incremental]
        if isinstance(returned, pl.LazyFrame | pl.DataFrame):
            _collect(returned.lazy(), result)
        elif isinstance(returned, list | Iterator) and not incremental:
            result.add_records(_records(returned))
        else:
            wanted = "a Polars LazyFrame" if incremental else "a Polars LazyFrame, a list of dicts or a generator"
            raise SourceError(f"{source.function} returned a {type(returned).__name__}, not {wanted}.")
        if source.keep_cursor:
            result.cursor = cursor_text(cursor, connection)

        must_be_row_by_row = incremental and not dataset.config.load_mode.appends
        # The check calls the function again, which may have side effects. So it needs a suspicion first.
        if must_be_row_by_row and _mentions_cross_row_method(files):
            with log.step("check that the function works row by row"):
                works_across_rows = _works_across_rows(function, frames, incremental)
            if works_across_rows:
                raise SourceError(
                    f"{source.function} does not treat each row by itself, and under rows: new it sees only one run's "
                    f"rows, so the stored result would be wrong. {COMPUTE_OVER_ALL_ROWS}. {KEEP_EACH_RESULT}."
                )


def _load_function(root: Path, reference: str) -> UserFunction:
    """Run the file of FILE.py:NAME as a new module, without any cache, and return the function."""
    file, _, name = reference.rpartition(":")
    path = root / file
    module = types.ModuleType(_MODULE_NAME)
    module.__file__ = str(path)
    sys.modules[_MODULE_NAME] = module  # dataclasses and pickle look their module up
    exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), vars(module))
    function: UserFunction = getattr(module, name)
    return function


def _collect(frame: pl.LazyFrame, result: DerivedResult) -> None:
    schema = frame.collect_schema()
    result.headers = schema.names()
    for chunk in frame.collect_batches(chunk_size=BATCH_ROWS):
        result.add(chunk)
    if not result.rows.count:  # an empty result still needs its schema
        result.add(pl.DataFrame(schema=schema))


def _records(parts: Iterable[object]) -> Iterator[Mapping[str, Any]]:
    """Each part is a record, or a list of records such as a page."""
    for part in parts:
        for record in part if isinstance(part, list) else [part]:
            if not isinstance(record, Mapping):
                raise TypeError(f"a record must be a dict, not a {type(record).__name__}")
            yield record


@contextmanager
def _running_user_code(root: Path, reference: str, connection: ConnectionContext[Any] | None) -> Iterator[None]:
    """Let the code import the project's files, keep its prints out of a command's JSON, and report its errors."""
    sys.path.insert(0, str(root))
    try:
        with redirect_stdout(sys.stderr):
            yield
    except (SourceError, Rejected):
        raise
    except (Exception, PanicException, SystemExit) as error:
        if is_disk_full(error):
            raise
        text = str(error).partition("\n\nResolved plan")[0]
        detail = " ".join((connection.redact(text) if connection else text).split())[:1000]
        reason = f"{reference} raised {type(error).__name__}{_location_in_project(root, error)}."
        raise SourceError(reason, detail or None) from None
    finally:
        sys.path.remove(str(root))


def _location_in_project(root: Path, error: BaseException) -> str:
    """The innermost line of the project's own files in the traceback, as " at FILE, line N"."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        path = Path(frame.filename)
        if path.is_relative_to(root) and "site-packages" not in path.parts:
            return f" at {path.relative_to(root)}, line {frame.lineno}"
    return ""


@contextmanager
def _unloading_after(root: Path, imported_files: Sequence[Path]) -> Iterator[None]:
    """Unload the project's modules afterwards, so that the next run in this process sees any edits to them."""
    packages = {file.relative_to(root).parts[0].removesuffix(".py") for file in imported_files}
    loaded_before = set(sys.modules)
    try:
        yield
    finally:
        for name in set(sys.modules) - loaded_before:
            if name.partition(".")[0] in packages:
                sys.modules.pop(name, None)


def _mentions_cross_row_method(files: Sequence[Path]) -> bool:
    return any(_CROSS_ROW_METHOD.search(file.read_text(errors="replace")) for file in files)


def _works_across_rows(
    function: UserFunction, frames: Mapping[str, pl.LazyFrame], incremental: Collection[str]
) -> bool:
    """Test whether the result depends on how the rows of the `incremental` frames are split over runs.

    Python cannot be analyzed as SQL can. But a row-by-row function gives the same rows for several deliveries together
    as for each alone. So it is called on one half of a sample, twice on the other half, and on all three at once.
    """
    samples = {name: frames[name].head(SAMPLE_ROWS).collect() for name in incremental}
    first_half = {name: rows.head((rows.height + 1) // 2) for name, rows in samples.items()}
    second_half = {name: rows.tail((rows.height + 1) // 2) for name, rows in samples.items()}
    all_three = {name: pl.concat([first_half[name], second_half[name], second_half[name]]) for name in samples}

    def call_with(new_rows: Mapping[str, pl.DataFrame]) -> pl.DataFrame:
        arguments = {**frames, **{name: rows.lazy() for name, rows in new_rows.items()}}
        rows: pl.DataFrame = function(**arguments).lazy().collect()
        return rows

    try:
        second_result = call_with(second_half)
        repeated_result = call_with(second_half)
        separate = pl.concat([call_with(first_half), second_result, repeated_result], how="diagonal_relaxed")
        combined = call_with(all_three)
    except (Exception, PanicException):  # it may require unique rows, or a whole delivery: no verdict
        return False
    if second_result.height != repeated_result.height:  # it is not deterministic: no verdict
        return False
    if separate.height != combined.height:
        return True
    # A column such as the time of the run differs between any two calls, and proves nothing.
    deterministic = [name for name in second_result.columns if _have_same_values(second_result, repeated_result, name)]
    return not all(_have_same_values(separate, combined, name) for name in deterministic)


def _have_same_values(first: pl.DataFrame, second: pl.DataFrame, column: str) -> bool:
    """Compare a column in any order. If it is nested, or its type depends on the data, assume that they agree."""
    if first.schema.get(column) != second.schema.get(column) or first[column].dtype.is_nested():
        return True
    return first[column].sort().equals(second[column].sort())
