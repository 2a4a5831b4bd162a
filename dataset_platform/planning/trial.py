"""Tries the steps of the next load that need no delivery, on a pending commit that never reaches the lake.

These are the load's own steps, so a plan predicts what a load does and needs no rules of its own.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from dataset_platform.checks.context import CheckContext
from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.project import DatasetSpec
from dataset_platform.conform.constraints import default_values
from dataset_platform.errors import PlatformError, Rejected, SourceError
from dataset_platform.lifecycle.processed_batches import processed_batches
from dataset_platform.loading.context import LoadContext, settings_fingerprint
from dataset_platform.loading.deliveries import row_deliveries
from dataset_platform.loading.delivery import Delivery
from dataset_platform.loading.file_loader import FileLoader
from dataset_platform.loading.modes.scd2 import check_mode_matches_table
from dataset_platform.loading.prepared_keys import check_prepared_keys
from dataset_platform.loading.request import LoadRequest, user_trigger
from dataset_platform.loading.retention import apply_retention
from dataset_platform.loading.schema_evolution import LossyTypeChange, evolve_schema, migrate_types
from dataset_platform.loading.write import apply_delivery, write_deliveries
from dataset_platform.planning.config_effects import full_pull_warning
from dataset_platform.planning.plan import Effect, EffectKind, EffectLevel, effect
from dataset_platform.planning.table_effects import (
    check_effects,
    constraint_effects,
    effect_from_message,
    last_retention_config,
    reload_effects,
)
from dataset_platform.store.pending_commit import PendingCommit
from dataset_platform.store.reports.report import Message
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.store.workspace import Workspace
from dataset_platform.text import counted

MAX_ERRORS_SHOWN = 5
_RETENTION_LIMITS = {"batches", "age", "until_processed"}


class TrialLoad:
    """Collects the `effects` that a dataset's YAML would have on its table at the next load."""

    def __init__(self, dataset: DatasetSpec, snapshot: Snapshot, workspace: Workspace) -> None:
        self._dataset = dataset
        self._config = dataset.config
        self._snapshot = snapshot
        self._workspace = workspace
        self._clears_table = dataset.config.load_mode.replaces
        """Whether the next delivery takes the place of all stored rows."""
        self._lossy_columns: list[str] = []
        """The columns whose stored values do not survive their newly declared type."""
        self.pending = PendingCommit(snapshot, dataset.config, workspace)
        """The stored rows, after type migrations and retention."""
        self.effects: list[Effect] = []

    def check_stored_rows(self) -> None:
        """Find what the YAML does to the stored rows, and which of its constraints and checks they break."""
        with self._blocking_on_error("mode"):
            check_mode_matches_table(self._dataset, self.pending)
        if self.effects:  # the fix is a rebuild, after which nothing below applies
            return
        # The cursor of production's table says nothing about a development environment's connection.
        is_inherited = self._snapshot.folder.is_read_only
        if self._config.is_derived or not (self._config.takes_files or is_inherited):
            with self._blocking_on_error("source"):
                self._try_source()
        self._try_type_migrations()
        self._try_start_of_delivery()
        previous_config = last_retention_config(self._snapshot.folder)
        rows_before_retention = self._check_context().row_count
        if not self._lossy_columns:
            with self._blocking_on_error("retention"):
                self._try_retention(previous_config)
        if not (self._clears_table and self._config.is_derived):
            self.effects += reload_effects(self._dataset, self._snapshot)
        stored_fingerprints = set(self._snapshot.ledger.live_entries()["config"])
        if stored_fingerprints - {settings_fingerprint(self._config, {})}:
            self.effects += constraint_effects(self._check_context())
            self.effects += check_effects(
                self._check_context(), previous_config, rows_before_retention, self._clears_table, self._lossy_columns
            )

    def run_derived(self, copy: Snapshot) -> Snapshot | None:
        """Run a derived dataset whose source is not the user's code, and so reads nothing but tables.

        It commits to a temporary `copy` of its table. Returns the result, or None if the run fails.
        """
        with self._blocking_on_error("load"):
            context = self._context_on_copy(copy)
            write_deliveries(FileLoader(context), row_deliveries(context))
            report = context.report
            if not (report.errors or report.rejected_files):
                return _commit_to_copy(context.pending)
            for error in (report.errors or report.all_errors())[:MAX_ERRORS_SHOWN]:
                self._add_message("load", "blocks", error)
        return None

    @property
    def can_migrate_types(self) -> bool:
        """Whether types change, and every stored value survives that."""
        return any(effect.kind == "type" for effect in self.effects) and not self._lossy_columns

    def migrate_types(self, copy: Snapshot) -> Snapshot:
        """Give a temporary `copy` of the table the declared types, as a load that finds nothing new would."""
        pending = self._context_on_copy(copy).pending
        migrate_types(pending, self._config)
        return _commit_to_copy(pending)

    def _context_on_copy(self, copy: Snapshot) -> LoadContext:
        workspace = Workspace(copy.folder, self._workspace.load_id)
        workspace.make_scratch()
        return LoadContext.dry_run(self._dataset, LoadRequest(user_trigger("cli")), copy, workspace)

    def _try_source(self) -> None:
        """Find out whether a pull or a derived run would start over. No source is contacted."""
        context = self._new_load_context()
        row_count = self.pending.row_count
        self._clears_table = row_deliveries(context).will_clear_table()
        if self._clears_table and not context.mode.replaces and row_count:
            text = f"The next run rebuilds the table, in place of its {counted(row_count, 'row')}."
            self.effects.append(effect("source", "warns", text, rows=row_count))
        elif context.report.notes:
            self.effects.append(effect("source", "warns", full_pull_warning(self._dataset)))

    def _try_type_migrations(self) -> None:
        """One column at a time, since a load stops at the first that fails."""
        for name, declared in self._config.columns.items():
            stored = self.pending.columns.get(name)
            if not (stored and stored.type and declared.type) or stored.type == declared.type:
                continue
            change = f"{name} changes from {stored.type} to {declared.type}"
            error = self._migrate_column(name)
            if error:
                self._lossy_columns.append(name)
            if error and not self._clears_table:
                self._add_message("type", "blocks", _prefixed(f"{change}: the stored values do not survive.", error))
            elif not self._clears_table:
                self.effects.append(effect("type", "informs", f"{change}: every stored value survives.", name))
            else:
                text = f"{change}: the next delivery takes the place of all rows."
                if error and self._config.takes_files:
                    text += " Until one comes, a load that finds nothing new fails."
                    self._add_message("type", "warns", _prefixed(text, error))
                else:
                    self.effects.append(effect("type", "informs", text, name))

    def _migrate_column(self, name: str) -> Message | None:
        """Returns why the stored values do not survive the column's declared type, if they do not."""
        columns = {
            other: declared if other == name else declared.model_copy(update={"type": None})
            for other, declared in self._config.columns.items()
        }
        try:
            with self.pending.savepoint():
                migrate_types(self.pending, self._config.model_copy(update={"columns": columns}))
        except LossyTypeChange as change:
            return change.messages[0]
        return None

    def _try_start_of_delivery(self) -> None:
        """Find what would stop any delivery, whatever its rows."""
        if self._clears_table:
            context = self._new_load_context()
            apply_delivery(FileLoader(context), Delivery(clears_table=True, resets_schema=self._config.is_derived))
            pending = context.pending
            config = self._config
        else:
            pending = self.pending
            config = self._config_without_lossy_columns()
        with self._blocking_on_error("reload"):
            check_prepared_keys(pending, config)
        with self._blocking_on_error("load"):
            evolve_schema(pending, {}, config)
            default_values(config, pending.columns)
        if self._clears_table:  # the stored rows are still to be checked against the declared columns
            with suppress(PlatformError):
                evolve_schema(self.pending, {}, self._config_without_lossy_columns())

    def _config_without_lossy_columns(self) -> DatasetConfig:
        columns = {name: column for name, column in self._config.columns.items() if name not in self._lossy_columns}
        return self._config.model_copy(update={"columns": columns})

    def _try_retention(self, previous_config: DatasetConfig | None) -> None:
        """What an unchanged `keep` lets expire is not reported."""
        keep = self._config.keep
        pending = self.pending
        count = apply_retention(pending, self._config)
        if processed := processed_batches(self._dataset, pending.ledger_state.live_batches()):
            count += pending.expire_batches(processed)
        limits = keep.model_dump(include=_RETENTION_LIMITS)
        if previous_config and previous_config.keep.model_dump(include=_RETENTION_LIMITS) == limits:
            return
        if count:
            stored_rows = counted(pending.base.row_count, "row")
            text = f"keep deletes {count:,} of {stored_rows} at the next load or maintenance."
            if pending.ledger_state.batch_count == keep.batches:
                text += " Each new batch then pushes the oldest out."
            self.effects.append(effect("retention", "warns", text, rows=count))
        elif keep.age or keep.batches or keep.until_processed:
            self.effects.append(effect("retention", "informs", "keep deletes no stored row yet.", rows=0))

    def _check_context(self) -> CheckContext:
        return CheckContext(self._dataset, self.pending, self.pending.columns, self._workspace.scratch)

    def _new_load_context(self) -> LoadContext:
        """For a step that starts from the stored table, and must leave `pending` alone."""
        return LoadContext.dry_run(self._dataset, LoadRequest(user_trigger("cli")), self._snapshot, self._workspace)

    def _add_message(self, kind: EffectKind, level: EffectLevel, message: Message) -> None:
        self.effects.append(effect_from_message(self._dataset, kind, level, message))

    @contextmanager
    def _blocking_on_error(self, kind: EffectKind) -> Iterator[None]:
        """Turn what would stop a load into an effect that blocks."""
        try:
            yield
        except SourceError as error:
            self._add_message(kind, "blocks", Message.from_error(error))
        except PlatformError as error:
            self.effects.append(effect(kind, "blocks", str(error)))
        except LossyTypeChange as change:
            self._add_message("type", "blocks", change.messages[0])
        except Rejected as rejection:
            self._add_message(kind, "blocks", Message.from_finding(rejection.findings[0], "Each delivery"))


def _commit_to_copy(pending: PendingCommit) -> Snapshot:
    if pending.has_changes:
        pending.commit(b"", undoable_as=None)
    return Snapshot(pending.base.folder)


def _prefixed(text: str, message: Message) -> Message:
    texts = {"message": f"{text} {message.message}", "without_values": f"{text} {message.without_values}"}
    return message.model_copy(update=texts)
