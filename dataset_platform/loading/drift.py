"""Schema drift: how a delivery's columns differ from those before it.

A likely rename is rejected. Other changes go into the report, from which alerts tell the subscribers.
`schema_evolution.py` is what changes the table.
"""

from collections.abc import Collection, Iterator, Sequence
from functools import cached_property

from dataset_platform.conform.file import ConformedFile
from dataset_platform.errors import Advice, Finding, Rejected
from dataset_platform.loading.context import LoadContext
from dataset_platform.readers.parsed_file import ParsedFile
from dataset_platform.schema.columns import Columns
from dataset_platform.schema.types import STRING, UNKNOWN, ColumnType
from dataset_platform.store.ledger.fingerprints import digest
from dataset_platform.store.ledger.state import DriftState
from dataset_platform.store.reports.report import SchemaChange
from dataset_platform.text import quoted

MAX_RENAMES_NAMED = 10


class SchemaDrift:
    """Compares one conformed file or pull with the table. Create it before the table's schema evolves."""

    def __init__(self, context: LoadContext, parsed: ParsedFile, file: ConformedFile) -> None:
        pending = context.pending
        self._context = context
        self._file = file
        self._headers = dict(zip(file.column_names, parsed.headers, strict=False))
        self._has_optional_keys = parsed.has_optional_keys
        self._stored: Columns = pending.base.columns | pending.columns  # a rebuild has emptied the pending schema
        self._previous = pending.ledger_state.drift or DriftState()

    def check_for_renames(self, *, is_file: bool) -> None:
        """Raise Rejected if a new header seems to stand in for a missing declared column."""
        config = self._context.config
        if config.load.on_rename == "add" or config.is_derived:
            return
        has_loaded = any(column.header for column in self._stored.values())
        renames = self._likely_renames() if has_loaded else self._renames_in_first_delivery()
        findings = [self._rename_finding(old, new, is_file=is_file) for old, new in renames]
        if findings:
            raise Rejected(findings[:MAX_RENAMES_NAMED])

    def record(self, *, continues_load: bool) -> list[SchemaChange]:
        """Once the schema has evolved, update the ledger and return the changes that have not been reported before.

        `continues_load` says that this load has loaded another file already.
        """
        pending = self._context.pending
        if not self._headers:
            return []
        may_be_partial = self._has_optional_keys or self._context.mode.updates_rows
        still_reported = self._previous.reported if continues_load or may_be_partial else ()
        missing = self._file.missing_columns
        reported = tuple(sorted({*missing, *still_reported}))
        pending.set_drift_state(DriftState(missing=tuple(missing), reported=reported, ignored=_ignored(self._file)))
        is_first_load = not pending.base.columns or pending.base.ledger.state.next_batch == 1
        return [] if is_first_load else list(self._changes())

    def _changes(self) -> Iterator[SchemaChange]:
        pending = self._context.pending
        declared = self._context.config.columns
        for name in self._file.columns:
            new_type = pending.columns[name].type
            if name not in self._stored:
                yield SchemaChange(kind="new", column=name, new_type=new_type and _type_label(new_type))
                continue
            old_type = self._stored[name].type
            is_inferred = name not in declared or not declared[name].type
            if is_inferred and old_type and new_type and _has_widened(old_type, new_type):
                yield SchemaChange(
                    kind="widened", column=name, old_type=_type_label(old_type), new_type=_type_label(new_type)
                )
        before_load = pending.base.ledger.state.drift or DriftState()
        reported = {*before_load.reported, *self._previous.reported}
        yield from (SchemaChange(kind="missing", column=name) for name in self._missing if name not in reported)

    @cached_property
    def _missing(self) -> list[str]:
        """The columns that earlier deliveries filled and this one lacks. One that was only declared does not count."""
        config = self._context.config
        return [
            name
            for name, column in self._stored.items()
            if name not in self._headers
            and name not in config.generated_columns
            and (column.header or name not in config.columns)
        ]

    def _renames_in_first_delivery(self) -> list[tuple[str, str]]:
        """The same pairs without a table to compare with: the YAML lists as many columns, and most match.

        A column that is declared as text may hold codes, which look like numbers under the new header.
        """
        config = self._context.config
        declared = [name for name in config.columns if name not in config.generated_columns]
        if len(declared) != len(self._headers) or self._has_optional_keys:
            return []
        pairs = [(old, new) for old, new in zip(declared, self._headers, strict=True) if old != new]
        if 2 * len(pairs) >= len(declared) or any(new in declared for _, new in pairs):
            return []
        new_columns = self._new_columns()
        return [
            (old, new)
            for old, new in pairs
            if new in new_columns
            and config.columns[old].default is None
            and (config.columns[old].type == STRING or self._may_hold_same_values(config.columns[old].type, new))
        ]

    def _likely_renames(self) -> Iterator[tuple[str, str]]:
        """Pairs of a declared column that has just gone and a new column, in its position or else of its type."""
        gone = self._newly_missing()
        new = self._new_columns()
        if self._context.mode.updates_rows and len(new) < len(gone):  # an update may bring only some columns
            return
        unpaired = [name for name in gone if name in self._context.config.columns]
        if not unpaired or not new:
            return
        shared = self._stored.keys() & self._headers.keys()
        old_places = _preceding_columns(list(self._stored), shared)
        new_places = _preceding_columns(list(self._headers), shared)
        for needs_same_place in (True, False):
            for old in list(unpaired):
                if needs_same_place:
                    candidates = [name for name in new if new_places[name] == old_places[old]]
                else:
                    candidates = [name for name in new if self._may_hold_same_values(self._stored[old].type, name)]
                if candidates:
                    unpaired.remove(old)
                    new.remove(candidates[0])
                    yield old, candidates[0]

    def _newly_missing(self) -> list[str]:
        """The missing columns whose absence is not already usual."""
        usual = set(self._previous.missing)
        if self._has_optional_keys:
            usual = set(self._previous.reported)
        elif self._context.mode.updates_rows and not usual.isdisjoint(self._headers):
            usual = set()  # the previous delivery was a partial update, so it shows nothing about this one
        return [name for name in self._missing if name not in usual]

    def _new_columns(self) -> list[str]:
        """The file's columns that no earlier delivery had, and that neither the YAML nor the request names."""
        file = self._file
        knows_ignored = self._context.pending.ledger_state.drift is not None  # older ledgers have no record of them
        return [
            name
            for name in file.extra_columns
            if name not in self._stored
            and name not in file.left_out_columns
            and self._headers[name]
            and (name in file.columns or (knows_ignored and digest(name) not in self._previous.ignored))
        ]

    def _may_hold_same_values(self, old_type: ColumnType | None, new: str) -> bool:
        """Whether the new column has the same family of type, as far as both types are known."""
        column = self._file.columns.get(new)
        new_type = column.type if column else None
        return not old_type or not new_type or _type_family(old_type) == _type_family(new_type)

    def _rename_finding(self, old: str, new: str, *, is_file: bool) -> Finding:
        header = self._headers[new]
        stored_header = self._stored[old].header if old in self._stored else None
        old_headers = self._context.config.columns[old].headers or (stored_header or old,)
        headers = ", ".join(map(quoted, (*old_headers, header)))
        return Finding(
            f"lacks the declared column {old} and has the new header {quoted(header)}, which looks like a rename",
            fix=f"If it is one, set columns.{old}.from: [{headers}]. If not, set load.on_rename: add.",
            advice=[Advice("map", "To map it for one load")] if is_file else (),
        )


def _ignored(file: ConformedFile) -> tuple[str, ...]:
    return tuple(digest(name) for name in file.extra_columns if name not in file.columns)


def _preceding_columns(names: Sequence[str], landmarks: Collection[str]) -> dict[str, str | None]:
    """For each name, the nearest of the `landmarks` before it."""
    preceding: dict[str, str | None] = {}
    latest = None
    for name in names:
        preceding[name] = latest
        if name in landmarks:
            latest = name
    return preceding


def _type_family(column_type: ColumnType) -> str:
    if column_type.is_number:
        return "number"
    return "temporal" if column_type.is_temporal else column_type.kind


def _has_widened(old: ColumnType, new: ColumnType) -> bool:
    """Whether the types differ in more than places that have got their first value."""
    if old in (new, UNKNOWN):
        return False
    if not old.is_nested or (old.kind, old.field_names) != (new.kind, new.field_names):
        return True
    return any(map(_has_widened, old.children, new.children))


def _type_label(column_type: ColumnType) -> str:
    """A struct's field names are left out, since the keys of a document may be values."""
    return column_type.kind if column_type.has_fields else str(column_type)
