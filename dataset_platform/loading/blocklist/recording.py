"""Adds the keys and the condition of an erasure to a dataset's blocklist."""

import json
import secrets
from collections.abc import Sequence
from typing import Literal

import polars as pl

from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.loading.blocklist.conditions import matching_combinations, types_by_path
from dataset_platform.loading.blocklist.hashing import SaltedHasher, canonical_text
from dataset_platform.schema.columns import VALIDITY_COLUMNS, Column, Columns
from dataset_platform.store.ledger.blocklist import BLOCKED_HASHES_SCHEMA, BlockedColumn, Blocklist, BlocklistEntry
from dataset_platform.store.pending_commit import PendingCommit
from dataset_platform.store.reports.report import Report
from dataset_platform.text import counted


def add_to_blocklist(
    pending: PendingCommit,
    config: DatasetConfig,
    report: Report,
    columns: Columns,
    where: str | None,
    keys: pl.DataFrame | None,
    *,
    ignores_case: bool = False,
) -> str:
    """Make later loads skip the rows that have one of `keys` or match `where`. Returns a sentence that says so.

    Only the pending commit changes, so a dry run may call this. Call it before the erased rows are removed.
    `columns` are those that the condition and the keys may name, and `report` is the erasure's. With `ignores_case`,
    a text matches the condition in any case.
    """
    if config.load_mode.keeps_history:  # no delivery has these columns
        columns = {name: column for name, column in columns.items() if name not in VALIDITY_COLUMNS}
    editor = _BlocklistEditor(pending, config, report, columns)
    combinations = matching_combinations(where, types_by_path(columns)) if where else None
    alternatives = [frame for frame in combinations or () if frame.height]
    for values in alternatives:
        editor.add("condition", values, ignores_case=ignores_case)
    keys = pl.DataFrame() if keys is None else keys.drop_nulls().unique()
    if keys.height:
        editor.add("key", pl.DataFrame({name: canonical_text(keys[name]) for name in sorted(keys.columns)}))
    editor.save()
    return _describe(keys, alternatives)


def _describe(keys: pl.DataFrame, alternatives: Sequence[pl.DataFrame]) -> str:
    blocked = []
    if keys.height:
        blocked.append(f"have an erased key ({counted(keys.height, 'key')} in {', '.join(keys.columns)})")
    if alternatives:
        names = dict.fromkeys(name for frame in alternatives for name in frame.columns)
        blocked.append(f"match the whole condition (on {', '.join(names)})")
    if not blocked:
        return (
            "Nothing is blocked, so a later load can bring these rows again. "
            "Blocking needs load.key, or a condition of only = and IN on the source's columns."
        )
    return f"Blocked from now on: loads skip the rows that {' or that '.join(blocked)}. dsp blocklist lifts that."


class _BlocklistEditor:
    """Collects the entries of one erasure, with their hashes, on top of the stored blocklist."""

    def __init__(self, pending: PendingCommit, config: DatasetConfig, report: Report, columns: Columns) -> None:
        self._pending = pending
        self._report = report
        self._columns = columns
        self._declared_columns = json.loads(config.read_settings_json).get("columns", {})
        self._declared_headers = {name: column.headers for name, column in config.columns.items()}
        self._blocklist = pending.ledger_state.blocklist or Blocklist(salt=secrets.token_hex(16))
        self._hasher = SaltedHasher(self._blocklist.salt)
        self._entries = list(self._blocklist.entries)
        self._hashes = pending.base.ledger.blocked_hashes()
        self._conditions: list[tuple[pl.DataFrame, pl.Series, bool]] = []
        """For each condition so far: its values, their hashes, and whether it ignores case."""

    def add(self, kind: Literal["key", "condition"], values: pl.DataFrame, *, ignores_case: bool = False) -> None:
        """Add an entry for rows of canonical text. Known values are left out, so an erasure can be run again."""
        hashes = self._hasher.hashes(values.get_columns(), ignores_case=ignores_case)
        if kind == "condition":
            self._conditions.append((values, hashes, ignores_case))
        entries_of_same_columns = [
            entry.id for entry in self._entries if entry.paths == values.columns and entry.ignores_case == ignores_case
        ]
        known = self._hashes.filter(pl.col("entry").is_in(entries_of_same_columns))["hash"]
        new = hashes.filter(~hashes.is_in(known.implode())).unique().to_frame("hash")
        if new.is_empty():
            return
        entry = BlocklistEntry(
            id=secrets.token_hex(4),
            kind=kind,
            columns=tuple(map(self._blocked_column, values.columns)),
            ignores_case=ignores_case,
            count=new.height,
            erasure=self._report.id,
            created_at=self._report.started_at,
            author=str(self._report.started_by),
        )
        links = self._links_to_conditions(values.columns) if kind == "key" else _no_links()
        rows = new.join(links, on="hash", how="left").with_columns(entry=pl.lit(entry.id))
        self._entries.append(entry)
        self._hashes = pl.concat([self._hashes, rows.select(list(BLOCKED_HASHES_SCHEMA))])

    def save(self) -> None:
        if len(self._entries) > len(self._blocklist.entries):
            blocklist = self._blocklist.model_copy(update={"entries": tuple(self._entries)})
            self._pending.set_blocklist(blocklist, self._hashes)

    def _links_to_conditions(self, key: list[str]) -> pl.DataFrame:
        """For each stored row that matches a condition, the hashes of its key and of the matching values.

        Unblocking those values can then unblock the key too.
        """
        pending = self._pending
        links = [_no_links()]
        typed_paths = types_by_path({name: column for name, column in pending.columns.items() if column.type})
        for values, blocked, ignores_case in self._conditions:
            paths = values.columns
            if not {*key, *paths} <= typed_paths.keys():
                continue
            selection = {path: _select_path(path) for path in [*key, *paths]}
            for part in pending.parts():
                rows = pending.scan(part).select(**selection).collect()
                for wanted in values:  # hashing every row would take far longer
                    texts = canonical_text(rows[wanted.name]).str.to_lowercase()
                    rows = rows.filter(texts.is_in(wanted.str.to_lowercase().implode()))
                condition_hashes = self._hashes_of(rows, paths, ignores_case=ignores_case)
                matches = condition_hashes.is_in(blocked.implode()).fill_null(False)
                key_hashes = self._hashes_of(rows.filter(matches), key)
                links.append(pl.DataFrame({"hash": key_hashes, "condition_hash": condition_hashes.filter(matches)}))
        return pl.concat(links).unique()

    def _hashes_of(self, rows: pl.DataFrame, paths: list[str], *, ignores_case: bool = False) -> pl.Series:
        return self._hasher.hashes([canonical_text(rows[path]) for path in paths], ignores_case=ignores_case)

    def _blocked_column(self, path: str) -> BlockedColumn:
        """The column as it is now, so that a later load can read it the same way after the YAML has changed."""
        name, *fields = path.split(".")
        declared = self._declared_columns.get(name, {})
        headers = self._declared_headers.get(name, ())
        return BlockedColumn(
            name=name,
            fields=tuple(fields),
            header=headers[0] if headers else self._columns.get(name, Column(name)).header,
            other_headers=headers[1:],
            type=str(types_by_path(self._columns).get(path, "string")),
            prepare=tuple(declared.get("prepare", ())),
        )


def _no_links() -> pl.DataFrame:
    return pl.DataFrame(schema=BLOCKED_HASHES_SCHEMA).drop("entry")


def _select_path(path: str) -> pl.Expr:
    """A column, or a field inside it, as in `address.city`."""
    name, *fields = path.split(".")
    selection = pl.col(name)
    for field in fields:
        selection = selection.struct.field(field)
    return selection
