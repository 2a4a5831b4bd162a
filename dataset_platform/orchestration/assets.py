"""One asset per dataset. Materializing it loads what is new."""

import inspect
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote

import dagster as dg

from dataset_platform.config.models.checks import FILES_ACCEPTED, expand_checks
from dataset_platform.config.models.derived import QuerySource
from dataset_platform.config.models.modes import Mode
from dataset_platform.config.project import ID_PATTERN, DatasetSpec, ProjectConfig
from dataset_platform.errors import PlatformError
from dataset_platform.loading.request import LoadRequest
from dataset_platform.loading.schema_evolution import evolved_columns
from dataset_platform.orchestration import metadata
from dataset_platform.orchestration.checks import checks_in_run
from dataset_platform.orchestration.forced_loads import is_confirmed, restore_refused_files
from dataset_platform.orchestration.isolation import guarded_step, output_withheld
from dataset_platform.orchestration.redacted_report import file_errors
from dataset_platform.orchestration.runs import (
    PLACE_TAG,
    earlier_attempt_committed,
    forbid_retry,
    load_step_name,
    trigger_of,
)
from dataset_platform.orchestration.sensors.inputs import external_asset_versions, external_assets
from dataset_platform.privacy.redaction import redacted_text
from dataset_platform.store.reports.report_store import ReportStore
from dataset_platform.text import counted

_NOT_IN_TAGS = "[^A-Za-z0-9_.-]"


class LoadOptions(dg.Config):
    """What the launchpad offers."""

    mode: Literal["as_declared", Mode] = "as_declared"
    """For this run, instead of the dataset's own mode. `replace` removes the rows that the table has."""
    force: bool = False
    """Load files again although they were loaded before."""
    confirm: str = ""
    """The dataset's id. With force, lets this run remove over half of the table's rows or columns, and takes the
    delivery that was refused for that again."""
    full: bool = False
    """Build the table anew from all that the source has. Rows that came another way leave."""
    backup: bool = False
    """Copy the table before it changes."""
    trigger: bool = True
    """Whether the datasets that are built from this one should follow."""


class _Option(dg.Field):
    """Dagster asks for the default's JSON again for every dataset in every job."""

    @cached_property
    def default_value_as_json_str(self) -> str:
        return super().default_value_as_json_str


_OPTIONS = {
    name: _Option(
        field.config_type if name == "mode" else type(field.default_value),
        field.default_value,
        description=field.description,
    )
    for name, field in LoadOptions.to_fields_dict().items()
}
"""Made once, and of plain types: Dagster walks through them for every dataset in every job."""


def asset_spec(dataset: DatasetSpec) -> dg.AssetSpec:
    config, project = dataset.config, dataset.project
    file, repository = project.relative_path(dataset.file), project.platform.repository_url
    link: dg.UrlCodeReference | dg.LocalFileCodeReference
    if repository:
        link = dg.UrlCodeReference(url=f"{repository.rstrip('/')}/{quote(file)}", label=file)
    else:
        link = dg.LocalFileCodeReference(file_path=str(dataset.file), line_number=1, label=file)
    facts: dict[str, Any] = {
        "name": dg.MetadataValue.text(config.name or dataset.id),
        "yaml": dg.MetadataValue.text(file),
        "dagster/code_references": dg.CodeReferencesMetadataValue(code_references=[link]),
    }
    if config.takes_files and project.platform.dropzones:
        facts["dropzone"] = dg.MetadataValue.path(str(dataset.dropzone))
    if config.source.connection:
        facts["connection"] = dg.MetadataValue.text(config.source.connection)
    if isinstance(config.source, QuerySource):
        facts["sql"] = dg.MetadataValue.text(config.source.sql)
    if config.columns:
        facts["dagster/column_schema"] = metadata.table_schema(evolved_columns({}, {}, config), config)
    tags: dict[str, str] = {
        "classification": config.classification,
        "sensitivity": config.sensitivity,
        "mode": config.mode,
    }
    tags |= {"visibility": config.visibility, "connector": dataset.connector}
    named = {"owner": config.owner and config.owner.replace("@", "_at_"), "connection": config.source.connection}
    tags |= {key: _plain(value, _NOT_IN_TAGS) for key, value in named.items() if value}
    tags |= {f"column/{_plain(name, _NOT_IN_TAGS)}": "" for name in config.columns}
    return dg.AssetSpec(
        dataset.id,
        deps=[*(each.id for each in dataset.inputs), *external_assets(dataset)],
        description=config.description,
        group_name=_plain(dataset.space or "default", "[^A-Za-z0-9_]"),
        owners=[config.owner] if config.owner else None,
        kinds={"deltalake", (config.source.format.type or "file") if config.takes_files else config.source.type},
        tags={f"label/{_plain(label, _NOT_IN_TAGS)}": "" for label in config.labels} | tags,
        metadata=facts,
        skippable=True,
    )


def invalid_spec(dataset_id: str, error: PlatformError) -> dg.AssetSpec:
    """A dataset whose YAML is wrong stays in sight, and takes no other down with it."""
    mistakes = "\n".join(f"    {line}" for line in str(error).splitlines())
    key = dataset_id if ID_PATTERN.fullmatch(dataset_id) else f"_{dataset_id.encode(errors='replace').hex()}"
    return dg.AssetSpec(key, description=f"The YAML is wrong:\n\n{mistakes}", group_name="invalid", skippable=True)


def dataset_asset(root: Path, spec: dg.AssetSpec, checks: Sequence[dg.AssetCheckSpec] = ()) -> dg.AssetsDefinition:
    dataset_id = spec.key.path[-1]

    @guarded_step
    def asset(context: dg.AssetExecutionContext) -> Iterator[Any]:
        dataset = ProjectConfig(root).dataset(dataset_id)  # read again, so that an edit needs no reload
        if context.selected_asset_keys:
            yield from _materialize(dataset, context, LoadOptions(**context.op_execution_context.op_config))
        else:
            yield from _run_checks(dataset, context)

    asset.__signature__ = inspect.signature(asset)  # type: ignore[attr-defined]  # Dagster asks for it 15 times
    unlinked = spec.replace_attributes(deps=[]) if spec.deps else spec
    # The output has a name of its own because Dagster refuses some that are good ids, such as `class`.
    return dg.multi_asset(
        name=load_step_name(dataset_id),
        outs={"table": dg.AssetOut.from_spec(unlinked, dagster_type=dg.Nothing, is_required=False)},
        check_specs=[
            dg.AssetCheckSpec(
                FILES_ACCEPTED,
                asset=spec.key,
                description="Fails while a rejected file, a quarantined row or a failed load is open.",
            ),
            *checks,
        ],
        deps=[dep.asset_key for dep in spec.deps],
        can_subset=True,
        config_schema=_OPTIONS,
        pool=f"dsp_{dataset_id}",
    )(asset)


def _materialize(dataset: DatasetSpec, context: dg.AssetExecutionContext, options: LoadOptions) -> Iterator[Any]:
    from dataset_platform import api

    place = context.run.tags.get(PLACE_TAG)
    may_shrink = is_confirmed(dataset, options.force, options.confirm)
    may_repeat = options.force or options.full or not dataset.config.takes_files  # else the ledger knows the files
    if may_repeat and earlier_attempt_committed(dataset, context.run, context.instance):
        context.log.info(f"{dataset.id}: an earlier attempt of this run has committed, so nothing is loaded again.")
        yield from _run_checks(dataset, context)
        return
    request = LoadRequest(
        trigger_of(context.run),
        dropzone=place != "connection" and dataset.project.platform.dropzones,
        connection=place != "dropzone" or dataset.config.files_source.select == "all",
        mode=None if options.mode == "as_declared" else options.mode,
        force=options.force,
        allow_shrink=may_shrink,
        audited=may_shrink,
        full=options.full,
        backup=options.backup,
        triggers=options.trigger,
        only_if_due=place == "inputs",
        outside=external_asset_versions(dataset, context.instance),
    )
    if may_shrink and request.dropzone and dataset.config.takes_files:
        request = replace(request, complete_files=restore_refused_files(dataset))
        for name in request.complete_files:
            context.log.info(f"{dataset.id}: took {name} back from the dropzone's rejected/ folder.")
    with output_withheld(dataset):
        report = api.loading.run_load(dataset, api.Caller(request.started_by), request)
    for file in report.files:
        if file.status == "loaded":
            rows = counted(file.rows.read, "row")
            context.log.info(f"{dataset.id}: loaded {file.name}, {rows}, as batch {file.batch}.")
    for note in report.all_notes():
        context.log.info(redacted_text(dataset, note))
    for error in report.errors:
        context.log.error(redacted_text(dataset, error))
    for file in report.files:
        for reason in file_errors(dataset, report, file):
            context.log.error(reason)
    if report.changed:
        yield dg.MaterializeResult(asset_key=dataset.id, metadata=metadata.load_metadata(dataset, report))
    yield from checks_in_run(dataset, report, context)
    ReportStore(dataset.table_folder).mark_published(report.id)
    if report.status == "failure":
        if report.rejected_files:
            forbid_retry(context.run, context.instance)
        raise metadata.step_failure(dataset, report, allow_retries=not report.rejected_files)


def _run_checks(dataset: DatasetSpec, context: dg.AssetExecutionContext) -> Iterator[dg.AssetCheckResult]:
    """Evaluates the selected checks on the stored table, and loads nothing."""
    selected = {key.name for key in context.selected_asset_check_keys}
    names = selected & {rule.name for rule in expand_checks(dataset.config.checks)}
    if not names:
        yield from checks_in_run(dataset, None, context)
        return
    from dataset_platform.lifecycle.table_checks import check_table

    with output_withheld(dataset):
        report = check_table(dataset, LoadRequest(trigger_of(context.run)), names)
    yield from checks_in_run(dataset, report, context)
    ReportStore(dataset.table_folder).mark_published(report.id)
    if report.errors:
        raise metadata.step_failure(dataset, report)


def _plain(text: str, forbidden: str) -> str:
    without_accents = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text))
    spelled = re.sub(r"[^\x00-\x7f]", lambda found: f"u{ord(found[0]):04x}", without_accents)
    return re.sub(forbidden, "_", spelled)[:63] or "_"
