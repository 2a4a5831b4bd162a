"""Tries whether a Python function treats each row by itself, as `rows: new` needs unless its results are appended.

Code cannot be analysed as SQL can. But such a function gives the same rows for several deliveries together as for each
of them alone. So it is called on one half of a sample, twice on the other half, and on all three at once. A function
may have side effects, so that is done only if its code names a method that can work across rows.

A function of the user's project, from LazyFrames to a LazyFrame.
"""

import re
import sys
import traceback
import types
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

import polars as pl
from polars.exceptions import PanicException

from dataset_platform.config.models.derived import COMPUTE_OVER_ALL_ROWS, KEEP_EACH_RESULT, PythonSource
from dataset_platform.config.project import DatasetSpec
from dataset_platform.db.duckdb_sandbox import BATCH_ROWS
from dataset_platform.errors import Rejected, SourceError, is_disk_full
from dataset_platform.sources.derived.fingerprint import code_files
from dataset_platform.sources.derived.function_access import running_function_of
from dataset_platform.sources.derived.inputs import InputTable
from dataset_platform.sources.derived.result import DerivedResult

SAMPLE_ROWS = 500
Function = Callable[..., pl.LazyFrame | pl.DataFrame]
_METHOD_ACROSS_ROWS = re.compile(
    r"\.(?:group_?by\w*|agg|over|pivot\w*|unique\w*|n_unique|drop_duplicates|is_(?:unique|duplicated|\w+_distinct)"
    r"|value_counts|head|tail|limit|slice|sample|top_k\w*|bottom_k\w*|gather\w*|first|last|len|count|sum|mean|median"
    r"|min|max|std|var|quantile|rank|shift|diff|cum\w+|rolling\w*|ewm\w*|interpolate\w*|\w+ward_fill|with_row_index"
    r"|implode|sql|execute)\(|\.(?:height|shape)\b|\bstrategy ?="
)


def may_work_across_rows(files: Sequence[Path]) -> bool:
    """Whether the code names such a method."""
    return any(_METHOD_ACROSS_ROWS.search(file.read_text(errors="replace")) for file in files)


def works_across_rows(function: Function, frames: Mapping[str, pl.LazyFrame], incremental: Collection[str]) -> bool:
    """`incremental` names the frames that hold only new rows."""
    samples = {name: frames[name].head(SAMPLE_ROWS).collect() for name in incremental}
    first = {name: rows.head((rows.height + 1) // 2) for name, rows in samples.items()}
    second = {name: rows.tail((rows.height + 1) // 2) for name, rows in samples.items()}
    all_at_once = {name: pl.concat([first[name], second[name], second[name]]) for name in samples}

    def result_of(deliveries: Mapping[str, pl.DataFrame]) -> pl.DataFrame:
        lazy = {name: rows.lazy() for name, rows in deliveries.items()}
        return function(**{**frames, **lazy}).lazy().collect()

    try:
        of_second = result_of(second)
        again = result_of(second)
        apart = pl.concat([result_of(first), of_second, again], how="diagonal_relaxed")
        together = result_of(all_at_once)
    except (Exception, PanicException):  # it may insist on unique rows, or on a whole delivery
        return False
    if of_second.height != again.height:
        return False
    if apart.height != together.height:
        return True
    # A column such as the time of the run differs between any two calls, and proves nothing.
    steady = [name for name in of_second.columns if _have_same_values(of_second, again, name)]
    return not all(_have_same_values(apart, together, name) for name in steady)


def _have_same_values(first: pl.DataFrame, second: pl.DataFrame, name: str) -> bool:
    """In any order. Where the types depend on the data, nothing is held against the function."""
    if first.schema.get(name) != second.schema.get(name) or first[name].dtype.is_nested():
        return True
    return first[name].sort().equals(second[name].sort())


def compute(
    dataset: DatasetSpec, source: PythonSource, inputs: Sequence[InputTable], scratch: Path, result: DerivedResult
) -> None:
    root, (file, _, name) = dataset.project.root, source.function.rpartition(":")
    tables = {each.id.lower(): each for each in inputs}
    frames = {parameter: tables[parameter.lower()].scan() for parameter in source.inputs}
    files = code_files(root, source)
    with running_function_of(dataset), _as_users_code(root, source.function), _imported_once(root, files[1:]):
        module = sys.modules["dsp_function"] = types.ModuleType("dsp_function")
        module.__file__ = str(root / file)
        exec(compile((root / file).read_bytes(), module.__file__, "exec", dont_inherit=True), vars(module))
        made = getattr(module, name)(**frames)
        if not isinstance(made, pl.LazyFrame | pl.DataFrame):
            raise SourceError(f"{source.function} returned a {type(made).__name__}, not a Polars LazyFrame.")
        schema = made.lazy().collect_schema()
        result.headers = schema.names()
        for rows in made.lazy().collect_batches(chunk_size=BATCH_ROWS):
            result.add(rows)
        if not result.rows.count:
            result.add(pl.DataFrame(schema=schema))
        incremental = [parameter for parameter, selection in source.inputs.items() if selection.rows == "new"]
        must_be_row_by_row = incremental and dataset.config.mode != "append"
        needs_trial = must_be_row_by_row and may_work_across_rows(files)
        if needs_trial and works_across_rows(getattr(module, name), frames, incremental):
            raise SourceError(
                f"{source.function} does not treat each row by itself, and under rows: new it sees only one run's "
                f"rows, so the stored result would be wrong. {COMPUTE_OVER_ALL_ROWS}. {KEEP_EACH_RESULT}."
            )


@contextmanager
def _imported_once(root: Path, files: Sequence[Path]) -> Iterator[None]:
    """Unloads the project's modules afterwards, so that the next run in this process sees their changes."""
    packages = {file.relative_to(root).parts[0].removesuffix(".py") for file in files}
    loaded_before = set(sys.modules)
    try:
        yield
    finally:
        for name in set(sys.modules) - loaded_before:
            if name.partition(".")[0] in packages:
                sys.modules.pop(name, None)


@contextmanager
def _as_users_code(root: Path, function: str) -> Iterator[None]:
    """It can import the project's other files. What it prints must not get into a command's JSON."""
    sys.path.insert(0, str(root))
    try:
        with redirect_stdout(sys.stderr):
            yield
    except (SourceError, Rejected):
        raise
    except (Exception, PanicException, SystemExit) as error:
        if is_disk_full(error):
            raise
        frames = [(Path(frame.filename), frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
        own = [(path, line) for path, line in frames if path.is_relative_to(root) and "site-packages" not in path.parts]
        place = f" at {own[-1][0].relative_to(root)}, line {own[-1][1]}" if own else ""
        said = " ".join(str(error).partition("\n\nResolved plan")[0].split())[:1000]
        raise SourceError(f"{function} raised {type(error).__name__}{place}.", said or None) from None
    finally:
        sys.path.remove(str(root))
