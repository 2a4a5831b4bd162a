"""A function of the user's project, from LazyFrames to a LazyFrame."""

import sys
import traceback
import types
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

import polars as pl
from polars.exceptions import PanicException

from dataset_platform.config.derived import PythonSource
from dataset_platform.config.increment_rules import COMPUTE_OVER_ALL_ROWS, KEEP_EACH_RESULT
from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import Rejected, SourceError, is_disk_full
from dataset_platform.sources.derived.code_files import code_files
from dataset_platform.sources.derived.engine import BATCH_ROWS
from dataset_platform.sources.derived.function_access import running_function_of
from dataset_platform.sources.derived.inputs import InputTable
from dataset_platform.sources.derived.result import DerivedResult
from dataset_platform.sources.derived.row_by_row import may_work_across_rows, works_across_rows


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
