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
    draft: PendingCommit,
    config: DatasetConfig,
    report: Report,
    columns: Columns,
    where: str | None,
    keys: pl.DataFrame | None,
    *,
    ignores_case: bool = False,
) -> str:
    """Make later loads skip the rows that have one of `keys` or match `where`. Returns a sentence that says so.

    Only the draft changes, so a plan may call this. Call it while the draft still has the rows that are erased.
    `columns` are those that the condition and the keys may name, and `report` is the erasure's. With `ignores_case`,
    a text matches the condition in any case.
    """
    if config.mode == "history":  # no delivery has them
        columns = {name: column for name, column in columns.items() if name not in VALIDITY_COLUMNS}
    recording = _Recording(draft, config, report, columns)
    alternatives = [
        frame for frame in (where and matching_combinations(where, types_by_path(columns))) or () if frame.height
    ]
    for values in alternatives:
        recording.add("condition", values, ignores_case)
    keys = pl.DataFrame() if keys is None else keys.drop_nulls().unique()
    if keys.height:
        recording.add("key", pl.DataFrame([canonical_text(keys[name]).alias(name) for name in sorted(keys.columns)]))
    recording.finish()
    return _description(keys, alternatives)


def _description(keys: pl.DataFrame, alternatives: Sequence[pl.DataFrame]) -> str:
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


class _Recording:
    def __init__(self, draft: PendingCommit, config: DatasetConfig, report: Report, columns: Columns) -> None:
        self._draft, self._report, self._columns = draft, report, columns
        self._declared = json.loads(config.read_settings_json).get("columns", {})
        self._blocklist = draft.ledger_state.blocklist or Blocklist(salt=secrets.token_hex(16))
        self._hasher = SaltedHasher(self._blocklist.salt)
        self._entries = list(self._blocklist.entries)
        self._hashes = draft.base.ledger.blocked_hashes()
        self._conditions: list[tuple[list[str], pl.Series, bool]] = []

    def add(self, kind: Literal["key", "condition"], values: pl.DataFrame, ignores_case: bool = False) -> None:
        """Values that an entry of the same columns has already are left out, so an erasure can be run again."""
        hashes = self._hasher.hashes(values.get_columns(), ignores_case)
        if kind == "condition":
            self._conditions.append((values.columns, hashes, ignores_case))
        same_columns = [
            entry.id for entry in self._entries if entry.paths == values.columns and entry.ignores_case == ignores_case
        ]
        known = self._hashes.filter(pl.col("entry").is_in(same_columns))["hash"]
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
        links = self._links(values.columns if kind == "key" else [])
        rows = new.join(links, on="hash", how="left").with_columns(entry=pl.lit(entry.id))
        self._entries.append(entry)
        self._hashes = pl.concat([self._hashes, rows.select(list(BLOCKED_HASHES_SCHEMA))])

    def finish(self) -> None:
        if len(self._entries) > len(self._blocklist.entries):
            self._draft.set_blocklist(
                self._blocklist.model_copy(update={"entries": tuple(self._entries)}), self._hashes
            )

    def _links(self, key: list[str]) -> pl.DataFrame:
        """For each stored row that matches the condition, the hashes of its key and of its values."""
        links = [pl.DataFrame(schema=BLOCKED_HASHES_SCHEMA).drop("entry")]
        typed = types_by_path({name: column for name, column in self._draft.columns.items() if column.type})
        for paths, blocked, ignores_case in self._conditions if key else ():
            if not {*key, *paths} <= typed.keys():
                continue
            for part in self._draft.parts():
                wanted = {path: _selection(path) for path in [*key, *paths]}
                rows = self._draft.scan(part).select(**wanted).collect()
                condition_hashes = self._hashes_of(rows, paths, ignores_case)
                matches = condition_hashes.is_in(blocked.implode()).fill_null(False)
                key_hashes = self._hashes_of(rows.filter(matches), key)
                links.append(pl.DataFrame({"hash": key_hashes, "condition_hash": condition_hashes.filter(matches)}))
        return pl.concat(links).unique()

    def _hashes_of(self, rows: pl.DataFrame, paths: list[str], ignores_case: bool = False) -> pl.Series:
        return self._hasher.hashes([canonical_text(rows[path]) for path in paths], ignores_case)

    def _blocked_column(self, path: str) -> BlockedColumn:
        name, *fields = path.split(".")
        declared = self._declared.get(name, {})
        return BlockedColumn(
            name=name,
            fields=tuple(fields),
            header=declared.get("from") or self._columns.get(name, Column(name)).header,
            type=str(types_by_path(self._columns).get(path, "string")),
            prepare=tuple(declared.get("prepare", ())),
        )


def _selection(path: str) -> pl.Expr:
    name, *fields = path.split(".")
    selection = pl.col(name)
    for field in fields:
        selection = selection.struct.field(field)
    return selection
