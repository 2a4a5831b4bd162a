"""Runs the steps of the next load that need no delivery, on a draft that is never committed."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from dataset_platform.checks.context import CheckContext
from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.project import DatasetSpec
from dataset_platform.conform.constraints import default_values
from dataset_platform.errors import PlatformError, Rejected, SourceError
from dataset_platform.lifecycle.processed_batches import processed_batches
from dataset_platform.loading.file_loader import FileLoader
from dataset_platform.loading.modes.scd2 import check_mode_matches_table
from dataset_platform.loading.prepared_keys import check_prepared_keys
from dataset_platform.loading.request import LoadRequest, user_trigger
from dataset_platform.loading.retention import apply_retention
from dataset_platform.loading.rows_attempt import rows_attempt
from dataset_platform.loading.schema_evolution import LossyTypeChange, evolve_schema, migrate_types
from dataset_platform.loading.settings_fingerprint import SettingsFingerprint
from dataset_platform.planning.config_effects import full_pull_warning
from dataset_platform.planning.plan import Effect, EffectKind, effect
from dataset_platform.planning.table_effects import (
    check_effects,
    constraint_effects,
    effect_from_message,
    last_retention_config,
    reload_effects,
)
from dataset_platform.store.pending_commit import PendingCommit
from dataset_platform.store.reports.report import Message, Report
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.store.workspace import Workspace
from dataset_platform.text import counted


class TrialLoad:
    def __init__(self, dataset: DatasetSpec, snapshot: Snapshot, workspace: Workspace) -> None:
        self._dataset, self._config, self._snapshot, self._workspace = dataset, dataset.config, snapshot, workspace
        self.draft = self._new_draft()
        self.effects: list[Effect] = []
        self._unsettled: list[str] = []
        self._starts_over = self._config.mode == "replace"

    def check_stored_rows(self) -> None:
        with self._refusal("mode"):
            check_mode_matches_table(self._dataset, self.draft)
        if self.effects:  # what it asks for builds the table anew
            return
        if not self._config.takes_files:
            with self._refusal("source"):
                self._approach_source()
        self._migrate()
        self._meet_delivery()
        then = last_retention_config(self._snapshot.folder)
        rows_before = self._subject().row_count
        if not self._unsettled:
            with self._refusal("retention"):
                self._expire(then)
        if not (self._starts_over and self._config.is_derived):
            self.effects += reload_effects(self._dataset, self._snapshot)
        if set(self._snapshot.ledger.live_entries()["config"]) - {SettingsFingerprint(self._config, {}).digest}:
            self.effects += constraint_effects(self._subject())
            self.effects += check_effects(self._subject(), then, rows_before, self._starts_over, self._unsettled)

    def run_derived(self) -> None:
        """Of a derived dataset whose source is not the user's code. It reads nothing but stored tables."""
        intake = self._intake()
        with self._refusal("load"):
            rows_attempt(intake).apply()
            if intake.report.rejected_files or intake.report.errors:
                errors = intake.report.errors or intake.report.all_errors()
                self.effects += [effect_from_message(self._dataset, "load", "blocks", error) for error in errors[:5]]
            elif intake.draft.changes_content:
                text = f"Its next run leaves {counted(intake.draft.row_count, 'row')}."
                self.effects.append(effect("load", "informs", text, rows=intake.draft.row_count))

    def _approach_source(self) -> None:
        intake = self._intake()
        self._starts_over = rows_attempt(intake).starts_over()
        if self._starts_over and self._config.mode != "replace" and self.draft.row_count:
            text = f"The next run builds the table anew, in place of its {counted(self.draft.row_count, 'row')}."
            self.effects.append(effect("source", "warns", text, rows=self.draft.row_count))
        elif intake.report.notes:
            self.effects.append(effect("source", "warns", full_pull_warning(self._dataset)))

    def _migrate(self) -> None:
        """One column at a time, since a load stops at the first that fails."""
        for name, declared in self._config.columns.items():
            stored = self.draft.columns.get(name)
            if not (stored and stored.type and declared.type) or stored.type == declared.type:
                continue
            change = f"{name} changes from {stored.type} to {declared.type}"
            outcome, lost = "every stored value survives", None
            others = {n: each.model_copy(update={"type": None}) for n, each in self._config.columns.items()}
            try:
                with self.draft.savepoint():
                    migrate_types(self.draft, self._config.model_copy(update={"columns": others | {name: declared}}))
            except LossyTypeChange as lossy:
                outcome, lost = "the stored values do not survive", lossy.messages[0]
                self._unsettled.append(name)
            if self._starts_over:
                outcome = "the next delivery takes the place of all rows"
            if lost and self._starts_over and self._config.takes_files:
                text = f"{change}: {outcome}. Until one comes, a load that finds nothing new fails."
                self.effects.append(effect_from_message(self._dataset, "type", "warns", _after(text, lost)))
            elif lost and not self._starts_over:
                self.effects.append(
                    effect_from_message(self._dataset, "type", "blocks", _after(f"{change}: {outcome}.", lost))
                )
            else:
                self.effects.append(effect("type", "informs", f"{change}: {outcome}.", name))

    def _meet_delivery(self) -> None:
        draft, config = self.draft, self._config
        if self._starts_over:
            draft = self._new_draft()
            draft.truncate()
            if config.is_derived:
                draft.reset_schema()
            migrate_types(draft, config)
        elif self._unsettled:
            config = self._settled()
        with self._refusal("reload"):
            check_prepared_keys(draft, config)
        with self._refusal("load"):
            evolve_schema(draft, {}, config)
            default_values(config, draft.columns)
        if self._starts_over:  # the stored rows are still to be judged
            with suppress(PlatformError):
                evolve_schema(self.draft, {}, self._settled())

    def _settled(self) -> DatasetConfig:
        columns = {name: each for name, each in self._config.columns.items() if name not in self._unsettled}
        return self._config.model_copy(update={"columns": columns})

    def _expire(self, then: DatasetConfig | None) -> None:
        """What an unchanged `keep` lets expire is no news."""
        keep, draft = self._config.keep, self.draft
        count = apply_retention(draft, self._config)
        if processed := processed_batches(self._dataset, draft.ledger_state.live_batches()):
            count += draft.expire_batches(processed)
        limits = {"batches", "age", "until_processed"}
        if then and then.keep.model_dump(include=limits) == keep.model_dump(include=limits):
            return
        if count:
            text = f"keep deletes {count:,} of {counted(draft.base.row_count, 'row')} at the next load or maintenance."
            text += " Each new batch then pushes the oldest out." * (draft.ledger_state.batch_count == keep.batches)
            self.effects.append(effect("retention", "warns", text, rows=count))
        elif keep.age or keep.batches or keep.until_processed:
            self.effects.append(effect("retention", "informs", "keep deletes no stored row yet.", rows=0))

    def _new_draft(self) -> PendingCommit:
        return PendingCommit(self._snapshot, self._config, self._workspace)

    def _subject(self) -> CheckContext:
        return CheckContext(self._dataset, self.draft, self.draft.columns, self._workspace.scratch)

    def _intake(self) -> FileLoader:
        request = LoadRequest(user_trigger("cli"))
        report = Report(dataset=self._dataset.id, started_by=request.started_by, mode=self._config.mode, config={})
        return FileLoader(self._dataset, request, self._new_draft(), report, self._workspace)

    @contextmanager
    def _refusal(self, kind: EffectKind) -> Iterator[None]:
        try:
            yield
        except SourceError as error:
            message = Message(message=str(error), without_values=error.reason)
            self.effects.append(effect_from_message(self._dataset, kind, "blocks", message))
        except PlatformError as error:
            self.effects.append(effect(kind, "blocks", str(error)))
        except LossyTypeChange as lossy:
            self.effects.append(effect_from_message(self._dataset, "type", "blocks", lossy.messages[0]))
        except Rejected as rejection:
            self.effects.append(
                effect_from_message(
                    self._dataset, kind, "blocks", Message.from_finding(rejection.findings[0], "Each delivery")
                )
            )


def _after(text: str, message: Message) -> Message:
    words = {"message": f"{text} {message.message}", "without_values": f"{text} {message.without_values}"}
    return message.model_copy(update=words)
