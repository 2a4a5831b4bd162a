"""`dsp plan --base REF`: compares the YAML with that of a git ref. It opens no storage and expands no ${NAME}."""

import os
import posixpath
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

from dataset_platform import log
from dataset_platform.config.loader.documents import read_document
from dataset_platform.config.loader.sql_file import sql_files_of
from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.models.environments import BASE
from dataset_platform.config.models.grants import GRANTS_FILE, GrantsConfig
from dataset_platform.config.models.platform import PlatformConfig
from dataset_platform.config.project import (
    PLATFORM_FILE,
    DatasetSpec,
    InvalidConfig,
    ProjectConfig,
    dataset_files,
    in_dependency_order,
)
from dataset_platform.errors import ConfigError
from dataset_platform.planning.column_impact import ColumnImpact
from dataset_platform.planning.config_effects import (
    add_downstream,
    grant_effects,
    missing_trigger_effects,
    overwrite_effects,
    predict_effects,
    rename_advice,
)
from dataset_platform.planning.plan import Changes, DatasetChanges, Effect, Plan, build_plan, effect, split_invalid
from dataset_platform.planning.predicted_schema import PredictedSchema
from dataset_platform.planning.settings_diff import (
    dataset_settings,
    diff_settings,
    flatten_settings,
    settings_in_project,
)
from dataset_platform.text import quoted

MIN_SIMILARITY = 0.7
"""How similar the words of a removed and a new file must be, from 0 to 1, for the pair to count as a rename."""
_SAME_ID_SCORE = 2
"""The score of two files whose ids differ only in case. It beats any similarity."""


def plan_against_ref(project: ProjectConfig, ref: str) -> Plan:
    project = project.production or project  # an override must not hide what a merge does there
    datasets, invalid = split_invalid(project)
    with log.step("plan against a git ref"), _checkout_project(project.root, ref) as base_root:
        base = _open_checkout(base_root, project.environment_name) if (base_root / PLATFORM_FILE).is_file() else None
        base_files = {path.stem: path for path in dataset_files(base_root)} if base else {}
        removed_files = {name: path for name, path in base_files.items() if name not in project.ids}
        new_datasets = [dataset for dataset in datasets if dataset.id not in base_files]
        old_ids = _detect_renames(removed_files, base_root, new_datasets)

        planned = {}
        for dataset in datasets:
            base_file = base_files.get(old_ids.get(dataset.id, dataset.id))
            changes = _compare(base, base_file, dataset) if base and base_file else _new_dataset(dataset)
            if changes.status != "unchanged":
                changes.effects += missing_trigger_effects(dataset)
            changes.effects += _sink_effects(dataset, changes)
            planned[dataset.id] = changes
        _add_column_effects(base, datasets, planned, old_ids)

        orphans = [_orphan(name) for name in removed_files if name not in old_ids.values()]
        entries = [*planned.values(), *orphans]
        add_downstream(entries, datasets)
        return build_plan(ref, _project_changes(base, project), [*invalid, *entries])


def _open_checkout(root: Path, environment: str) -> ProjectConfig:
    try:
        return ProjectConfig(root, environment)
    except ConfigError:  # the ref does not declare that environment yet
        return ProjectConfig(root, BASE)


def _new_dataset(dataset: DatasetSpec) -> DatasetChanges:
    settings = diff_settings(dataset_settings(DatasetConfig()), dataset_settings(dataset.config))
    return DatasetChanges(
        id=dataset.id, status="new", file=dataset.project.relative_path(dataset.file), settings=settings
    )


def _orphan(dataset_id: str) -> DatasetChanges:
    text = f"Its YAML file is gone. Nothing loads its table any more, which stays until: dsp drop {dataset_id}"
    return DatasetChanges(id=dataset_id, status="orphaned", effects=[effect("storage", "warns", text)])


def _compare(base: ProjectConfig, base_file: Path, dataset: DatasetSpec) -> DatasetChanges:
    changes = DatasetChanges(id=dataset.id, status="unchanged", file=dataset.project.relative_path(dataset.file))
    try:
        old = base.dataset(base_file.stem)
    except InvalidConfig as error:
        mistake = error.mistakes[0]
        text = f"It was not valid at the base ({mistake.file}:{mistake.line}), so its settings cannot be compared."
        changes.effects.append(effect("file", "warns", text))
    else:
        changes.settings = diff_settings(settings_in_project(old), settings_in_project(dataset))
        changes.effects += predict_effects(old, dataset, changes.settings)

    old_path = base.relative_path(base_file)
    if base_file.stem != dataset.id:
        changes.status = "renamed"
        changes.effects.append(
            effect("file", "warns", f"It was {old_path}. {rename_advice(base_file.stem, dataset.id)}")
        )
    elif old_path != changes.file:
        changes.status = "moved"
        changes.effects.append(effect("file", "informs", f"It was {old_path}. It keeps its table."))
    elif changes.settings or changes.effects:
        changes.status = "changed"
    return changes


def _sink_effects(dataset: DatasetSpec, changes: DatasetChanges) -> list[Effect]:
    """Only for the sinks whose settings or connection changed. Otherwise every pull request would repeat them."""
    changed_sinks = []
    for name, sink in dataset.config.sinks.items():
        prefixes = (f"sinks.{name}.", f"connections.{sink.connection}.")
        if any(change.key.startswith(prefixes) for change in changes.settings):
            changed_sinks.append(name)
    return list(overwrite_effects(dataset, changed_sinks, reads_storage=False))


def _add_column_effects(
    base: ProjectConfig | None, datasets: list[DatasetSpec], planned: dict[str, DatasetChanges], old_ids: dict[str, str]
) -> None:
    """There is no table to give the current schemas, so they are predicted from the YAML at the base."""
    if all(changes.status == "unchanged" for changes in planned.values()):
        return
    base_datasets = {old.id: old for old in base.datasets()[0]} if base else {}
    at_base = ColumnImpact()
    for base_dataset in in_dependency_order(base_datasets.values()):
        at_base.add(base_dataset, base_dataset.config, PredictedSchema())

    impact = ColumnImpact()
    for dataset in in_dependency_order(datasets):
        old = base_datasets.get(old_ids.get(dataset.id, dataset.id))
        old_schema = at_base.after[old.id.lower()] if old else PredictedSchema()
        if planned[dataset.id].status == "unchanged" and not impact.changing_inputs(dataset):
            impact.add_unchanged(dataset, old_schema)
        else:
            impact.add(dataset, old.config if old else None, old_schema)
    for dataset in datasets:
        planned[dataset.id].effects += impact.effects(dataset.id)


def _project_changes(base: ProjectConfig | None, project: ProjectConfig) -> Changes:
    """The changes to platform.yaml and grants.yaml. A file that is missing or invalid at the base counts as empty."""
    effects = []
    old_grants = GrantsConfig()
    if base is not None:
        try:
            old_grants = base.grants
        except InvalidConfig:
            text = f"{GRANTS_FILE} was not valid at the base, so all of its entries are new."
            effects.append(effect("file", "warns", text))
    effects += grant_effects(old_grants, project.grants)

    old_platform = PlatformConfig()
    if base is None:
        effects.append(effect("file", "informs", "The base has no project in this folder."))
    else:
        try:
            old_platform = base.platform
        except InvalidConfig:
            text = f"{PLATFORM_FILE} was not valid at the base, so all of its settings are listed."
            effects.append(effect("file", "warns", text))
        else:
            if old_platform.storage != project.platform.storage:
                text = "Tables do not follow storage: every dataset starts empty, unless they are copied there first."
                effects.append(effect("storage", "warns", text))
    settings = diff_settings(flatten_settings(old_platform), flatten_settings(project.platform))
    return Changes(settings=settings, effects=effects)


# Renames


def _detect_renames(removed_files: dict[str, Path], base_root: Path, new_datasets: list[DatasetSpec]) -> dict[str, str]:
    """The old id by new id, for each pair of files that are more similar to each other than to any other file."""
    if not removed_files:
        return {}
    words_by_old_id = {old_id: _words(path, base_root) for old_id, path in removed_files.items()}
    scores: dict[tuple[str, str], float] = {}
    for dataset in new_datasets:
        new_words = _words(dataset.file, dataset.project.root)
        for old_id, old_words in words_by_old_id.items():
            matcher = SequenceMatcher(None, old_words, new_words)
            if old_id.lower() == dataset.id.lower():
                scores[dataset.id, old_id] = _SAME_ID_SCORE
            elif matcher.quick_ratio() >= MIN_SIMILARITY:  # a cheap upper bound of ratio()
                scores[dataset.id, old_id] = matcher.ratio()
    old_ids = {}
    for pair, score in scores.items():
        rival_scores = (
            rival_score for rival, rival_score in scores.items() if rival != pair and set(rival) & set(pair)
        )
        if score >= MIN_SIMILARITY and all(rival_score < score for rival_score in rival_scores):
            new_id, old_id = pair
            old_ids[new_id] = old_id
    return old_ids


def _words(path: Path, root: Path) -> list[bytes]:
    lines = [line for file in (path, *sql_files_of(path, root)) for line in file.read_bytes().splitlines()]
    return [word for line in lines if not line.lstrip().startswith(b"#") for word in line.split()]


# Reading the ref. The repository and its working tree are never changed.


@contextmanager
def _checkout_project(root: Path, ref: str) -> Iterator[Path]:
    """A temporary copy of the project's YAML, Python, SQL and layout files at the ref. Empty if the ref has none."""
    prefix = os.fsdecode(_git(root, "rev-parse", "--show-prefix")).removesuffix("\n")
    commit = _resolve_commit(root, ref)
    listing = os.fsdecode(_git(root, "ls-tree", "-r", "-z", "--full-tree", "--name-only", commit)).split("\0")
    tracked = {name for name in listing if name and "\n" not in name and ".." not in name.split("/")}
    project_files = [
        name for name in tracked if name.startswith(prefix) and name.lower().endswith((".yaml", ".yml", ".py"))
    ]
    with tempfile.TemporaryDirectory() as scratch:
        target = Path(scratch).resolve()
        (target / prefix).mkdir(parents=True, exist_ok=True)
        _extract_files(root, commit, project_files, target)
        documents = (read_document(target / name, name).data for name in project_files if not name.endswith(".py"))
        named_files = {posixpath.normpath(prefix + path) for data in documents for path in _named_paths(data)}
        _extract_files(root, commit, named_files & tracked, target)
        yield target / prefix


def _resolve_commit(root: Path, ref: str) -> str:
    unknown_ref = ConfigError(
        f"--base: {quoted(ref)} is not a commit of this repository. A shallow clone may have to fetch it first."
    )
    if not ref or ref.startswith(("-", "^")) or "\0" in ref:
        raise unknown_ref
    try:
        object_id = _git(root, "rev-parse", "--verify", "--end-of-options", ref).decode().strip()
        return _git(root, "rev-parse", "--verify", "--end-of-options", f"{object_id}^{{commit}}").decode().strip()
    except ConfigError:
        raise unknown_ref from None


def _named_paths(data: Any) -> Iterator[str]:
    """The value of every `layout` and `sql_file` key, at any depth."""
    if not isinstance(data, dict):
        return
    for key, value in data.items():
        if key in ("layout", "sql_file") and isinstance(value, str):
            yield value
        else:
            yield from _named_paths(value)


def _extract_files(root: Path, commit: str, names: Iterable[str], target: Path) -> None:
    """Writes the files below `target`. For each name, git answers with a line "ID TYPE SIZE", then the content."""
    names = list(names)
    requests = b"".join(os.fsencode(f"{commit}:{name}\n") for name in names)
    output = _git(root, "cat-file", "--batch", "--follow-symlinks", stdin=requests)
    position = 0
    for name in names:
        header_end = output.index(b"\n", position)
        *header, size = output[position:header_end].split()
        position = header_end + 1
        if not size.isdigit():  # a submodule, which has no content
            continue
        if header[-1] == b"blob":  # otherwise it is a folder or a broken symlink, whose content is skipped
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            (target / name).write_bytes(output[position : position + int(size)])
        position += int(size) + 1


def _git(root: Path, *arguments: str, stdin: bytes = b"") -> bytes:
    try:
        process = subprocess.run(["git", *arguments], cwd=root, input=stdin, capture_output=True)
    except FileNotFoundError:
        raise ConfigError("--base needs git, which is not on the PATH.") from None
    if process.returncode:
        reason = process.stderr.decode(errors="replace").strip().partition("\n")[0]
        raise ConfigError(f"--base needs the project to be in a git repository. Git said: {reason}")
    return process.stdout
