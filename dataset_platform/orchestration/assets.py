"""One asset per dataset. Materializing it loads what is new."""

import inspect
import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote

import dagster as dg

from dataset_platform.config.dataset import Mode
from dataset_platform.config.derived import QuerySource
from dataset_platform.config.project import ID_PATTERN, Declaration, ProjectConfig
from dataset_platform.errors import PlatformError, counted
from dataset_platform.loading.columns import merged_columns
from dataset_platform.loading.privacy import words
from dataset_platform.loading.request import Request
from dataset_platform.orchestration import metadata
from dataset_platform.orchestration.checks import judge_in_run, results_in_run
from dataset_platform.orchestration.inputs_sensor import other_assets, outside_of
from dataset_platform.orchestration.retries import has_landed
from dataset_platform.orchestration.runs import CHECK, PLACE_TAG, step_of, trigger_of
from dataset_platform.store.history import History

_NOT_IN_TAGS = "[^A-Za-z0-9_.-]"


class LoadOptions(dg.Config):
    """What the launchpad offers."""

    mode: Literal["as_declared", Mode] = "as_declared"
    """For this run, instead of the dataset's own mode. `replace` removes the rows that the table has."""
    force: bool = False
    """Load files again although they were loaded before."""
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
        bool if isinstance(field.default_value, bool) else field.config_type,
        field.default_value,
        description=field.description,
    )
    for name, field in LoadOptions.to_fields_dict().items()
}
"""Made once, and of plain types: Dagster walks through them for every dataset in every job."""


def spec_of(dataset: Declaration) -> dg.AssetSpec:
    config, project = dataset.config, dataset.project
    file, repository = project.shown(dataset.file), project.platform.repository_url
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
        facts["dagster/column_schema"] = metadata.table_schema(merged_columns({}, {}, config), config)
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
        deps=[*(each.id for each in dataset.inputs), *other_assets(dataset)],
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

    def asset(context: dg.AssetExecutionContext) -> Iterator[Any]:
        try:
            dataset = ProjectConfig(root).dataset(dataset_id)  # read anew, so that an edit needs no reload
            if context.selected_asset_keys:
                yield from _materialize(dataset, context, LoadOptions(**context.op_execution_context.op_config))
            else:
                yield from _check(dataset, context)
                yield from judge_in_run(dataset, context)
        except PlatformError as error:
            raise dg.Failure(str(error)) from None

    asset.__signature__ = inspect.signature(asset)  # type: ignore[attr-defined]  # Dagster asks for it 15 times
    unlinked = spec.replace_attributes(deps=[]) if spec.deps else spec
    # The output has a name of its own because Dagster refuses some that are good ids, such as `class`.
    return dg.multi_asset(
        name=step_of(dataset_id),
        outs={"table": dg.AssetOut.from_spec(unlinked, dagster_type=dg.Nothing, is_required=False)},
        check_specs=[
            dg.AssetCheckSpec(
                CHECK, asset=spec.key, description="Fails if the latest load rejected a file or set rows aside."
            ),
            *checks,
        ],
        deps=[dep.asset_key for dep in spec.deps],
        can_subset=True,
        config_schema=_OPTIONS,
        pool=f"dsp_{dataset_id}",
    )(asset)


def _materialize(dataset: Declaration, context: dg.AssetExecutionContext, options: LoadOptions) -> Iterator[Any]:
    from dataset_platform.delivery.aftermath import load_and_follow_up

    place = context.run.tags.get(PLACE_TAG)
    may_repeat = options.force or options.full or not dataset.config.takes_files  # else the ledger knows the files
    if may_repeat and has_landed(dataset, context.run, context.instance):
        context.log.info(f"{dataset.id}: an earlier attempt of this run has committed, so nothing is loaded again.")
        yield from _check(dataset, context)
        yield from judge_in_run(dataset, context)
        return
    request = Request(
        trigger_of(context.run),
        dropzone=place != "connection" and dataset.project.platform.dropzones,
        connection=place != "dropzone" or dataset.config.files.select == "all",
        mode=None if options.mode == "as_declared" else options.mode,
        force=options.force,
        full=options.full,
        backup=options.backup,
        triggers=options.trigger,
        only_if_due=place == "inputs",
        outside=outside_of(dataset, context.instance),
    )
    report = load_and_follow_up(dataset, request)
    for file in report.files:
        if file.status == "loaded":
            rows = counted(file.rows.read, "row")
            context.log.info(f"{dataset.id}: loaded {file.name}, {rows}, as batch {file.batch}.")
    for note in report.all_notes():
        context.log.info(words(dataset, note))
    for error in report.all_errors():
        context.log.error(words(dataset, error))
    if report.changed:
        yield dg.MaterializeResult(asset_key=dataset.id, metadata=metadata.of_load(dataset, report))
    yield from _check(dataset, context)
    yield from results_in_run(dataset, report, context)
    History(dataset.table_folder).mark_announced(report.id)
    if report.errors:
        reasons = " ".join(words(dataset, error) for error in report.errors)
        raise dg.Failure(reasons, metadata={"report": metadata.report_json(dataset, report)})


def _check(dataset: Declaration, context: dg.AssetExecutionContext) -> Iterator[dg.AssetCheckResult]:
    """A run that found nothing new repeats the last verdict. Without one, the UI would hide a failure as skipped."""
    if any(key.name == CHECK for key in context.selected_asset_check_keys):
        latest = History(dataset.table_folder).latest_with_files()
        yield dg.AssetCheckResult(check_name=CHECK, **metadata.check_outcome(dataset, latest))


def _plain(text: str, forbidden: str) -> str:
    without_accents = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text))
    spelled = re.sub(r"[^\x00-\x7f]", lambda found: f"u{ord(found[0]):04x}", without_accents)
    return re.sub(forbidden, "_", spelled)[:63] or "_"
