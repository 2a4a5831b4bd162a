"""What the lake remembers of a sink's last push, so that `dsp status` and `dsp plan` need not ask the database."""

from datetime import datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from dataset_platform.delivery.sinks.target import SinkTarget
from dataset_platform.store.durable import replace_file


class PushProblem(BaseModel):
    kind: Literal["failed", "stale"]
    message: str
    """It holds no value of the dataset."""
    since: datetime
    report: str


class SinkState(BaseModel):
    connection: str
    table: str
    is_ours: bool | None = None
    """Whether the sink created its table, as the last push found it. None if no push has seen the table."""
    failure: PushProblem | None = None
    """Why the last push failed."""
    outdated_rows: PushProblem | None = None
    """Why the table has rows that the dataset took back. It stays until the table is emptied or a push is forced."""


def read_sink_state(target: SinkTarget) -> SinkState:
    """A sink that now names another table starts from nothing."""
    empty = SinkState(connection=target.sink.connection, table=target.table)
    try:
        state = SinkState.model_validate_json(_path(target).read_bytes())
    except (FileNotFoundError, ValidationError):
        return empty
    return state if (state.connection, state.table) == (empty.connection, empty.table) else empty


def is_foreign_table(target: SinkTarget) -> bool:
    """Whether the table is known to be somebody else's, with rows that the sink does not replace."""
    is_replaced = target.has_connection and target.sink.mode == "replace" and target.may_overwrite
    return read_sink_state(target).is_ours is False and not is_replaced


def save_sink_state(target: SinkTarget, state: SinkState) -> None:
    target.folder.mkdir(parents=True, exist_ok=True)
    replace_file(_path(target), state.model_dump_json().encode(), target.folder)


def _path(target: SinkTarget) -> Path:
    return target.folder / f"{target.name}.json"
