"""A plugin of dbt-duckdb, which serves the sources that `dsp dbt sources` declares. Only dbt imports this module.

Each source is a temporary view over the Parquet files of one version of its table. dbt's database holds no copy of the
rows, its files hold no credentials, and its threads never write to the same catalog.
"""

import os
import re
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
from dbt.adapters.duckdb.plugins import BasePlugin
from dbt.adapters.duckdb.utils import SourceConfig
from dbt.adapters.events.logging import AdapterLogger
from dbt_common.events.contextvars import get_node_info
from dbt_common.exceptions import DbtRuntimeError
from dbt_common.invocation import get_invocation_id

from dataset_platform import api
from dataset_platform.config.project import ProjectConfig, find_project_root
from dataset_platform.errors import PlatformError

_SOURCE_IN_VIEW = re.compile(rf'\btemp"?\.main\.{api.dbt.VIEW_PREFIX}(\w+)')
_LOGGER = AdapterLogger("Dataset Platform")
_SETTINGS = ("project", "env", "space")


class Plugin(BasePlugin):  # type: ignore[misc]
    """Opens each table once for each dbt command, so that all models of a run read the same version."""

    def initialize(self, plugin_config: dict[str, Any]) -> None:
        duckdb_settings = self.creds.settings or {}  # dbt-duckdb adds them to each plugin's own
        if unknown := plugin_config.keys() - {*_SETTINGS, *duckdb_settings}:
            raise DbtRuntimeError(f"The plugin {self.name} has no setting {min(unknown)}, only {', '.join(_SETTINGS)}.")
        self._folder = Path(plugin_config.get("project") or os.environ.get("DSP_PROJECT") or ".").expanduser()
        self._environment = plugin_config.get("env")
        self._space = plugin_config.get("space") or os.environ.get("DSP_SPACE") or None
        self._lock = threading.RLock()
        self._invocation: str | None = None
        self._tables: dict[str, api.dbt.InputTable] = {}
        self._thread = threading.local()

    def default_materialization(self) -> str:
        return "temporary view"

    def configure_cursor(self, cursor: duckdb.DuckDBPyConnection) -> None:
        """A temporary view exists only in the cursor that created it, and dbt opens a cursor for each model."""
        with self._lock:
            if self._invocation != get_invocation_id():
                self._invocation = get_invocation_id()
                self._tables = {}
                self._open_sources_of_views(cursor)
            tables = list(self._tables.values())
        for table in tables:
            api.dbt.create_source_view(cursor, table)
        self._thread.cursors = [*getattr(self._thread, "cursors", []), cursor]

    def load(self, source_config: SourceConfig) -> Any:
        """dbt calls this wherever it renders `source()`. The model's own cursor may be open already."""
        try:
            table = self._open(source_config.identifier.removeprefix(api.dbt.VIEW_PREFIX))
        except (PlatformError, OSError) as error:
            if get_node_info():
                raise DbtRuntimeError(str(error)) from None
            # `dbt docs generate` asks for all sources, used or not. What is returned reaches no model's cursor.
            _LOGGER.warning("The source {} cannot be read: {}", source_config.name, str(error))
            return pa.table({"unreadable": pa.nulls(0)})
        open_cursors = []
        for cursor in self._thread.cursors:
            with suppress(duckdb.ConnectionException):  # it is closed
                api.dbt.create_source_view(cursor, table)
                open_cursors.append(cursor)
        self._thread.cursors = open_cursors
        return table.arrow_files

    def _open(self, dataset_id: str) -> "api.dbt.InputTable":
        with self._lock:
            if dataset_id not in self._tables:
                project = ProjectConfig(find_project_root(self._folder), self._environment)
                self._tables[dataset_id] = api.dbt.open_source(
                    project, api.Caller.user("python"), dataset_id, self._space
                )
            return self._tables[dataset_id]

    def _open_sources_of_views(self, cursor: duckdb.DuckDBPyConnection) -> None:
        """A model may read a view that an earlier command built on a source, and dbt then renders no `source()`."""
        views = cursor.execute("select sql from duckdb_views() where not internal").fetchall()
        for dataset_id in sorted({name for (sql,) in views for name in _SOURCE_IN_VIEW.findall(sql)}):
            try:
                self._open(dataset_id)
            except (PlatformError, OSError) as error:
                _LOGGER.warning("The views on {} cannot be read: {}", dataset_id, str(error))
