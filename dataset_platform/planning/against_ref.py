"""A project as a git commit has it, in a temporary folder. The repository and its working tree are only read.

Compares the YAML with that of a git ref. It opens no storage and expands no ${NAME}.
"""

import os
import posixpath
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

from dataset_platform.config.loader.documents import read_document
from dataset_platform.config.models.grants import GRANTS_FILE, GrantsConfig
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
    changed_sinks,
    grant_effects,
    missing_trigger_effects,
    rename_advice,
    sink_effect,
)
from dataset_platform.planning.plan import Changes, DatasetChanges, Effect, Plan, build_plan, effect, split_invalid
from dataset_platform.planning.predicted_effects import predict_effects
from dataset_platform.planning.predicted_schema import PredictedSchema
from dataset_platform.planning.settings_diff import (
    dataset_settings,
    diff_settings,
    explicit_settings,
    flatten_settings,
    settings_in_project,
)
from dataset_platform.sinks.planning import overwrite_notes
from dataset_platform.text import quoted


@contextmanager
def checkout_project(root: Path, ref: str) -> Iterator[Path]:
    """Its YAML and Python files, and those that the YAML names. The folder is empty if the commit lacks the project."""
    prefix = os.fsdecode(_git(root, "rev-parse", "--show-prefix")).removesuffix("\n")
    commit = _commit(root, ref)
    listing = os.fsdecode(_git(root, "ls-tree", "-r", "-z", "--full-tree", "--name-only", commit)).split("\0")
    tracked = {name for name in listing if name and "\n" not in name and ".." not in name.split("/")}
    own = [name for name in tracked if name.startswith(prefix) and name.lower().endswith((".yaml", ".yml", ".py"))]
    with tempfile.TemporaryDirectory() as scratch:
        top = Path(scratch).resolve()
        (top / prefix).mkdir(parents=True, exist_ok=True)
        _write(root, commit, own, top)
        documents = (read_document(top / name, name).data for name in own if not name.endswith(".py"))
        named = {posixpath.normpath(prefix + layout) for data in documents for layout in _layouts(data)}
        _write(root, commit, named & tracked, top)
        yield top / prefix


def _commit(root: Path, ref: str) -> str:
    unknown = ConfigError(
        f"--base: {quoted(ref)} is no commit of this repository. A shallow clone may have to fetch it first."
    )
    if not ref or ref.startswith(("-", "^")) or "\0" in ref:
        raise unknown
    try:
        named = _git(root, "rev-parse", "--verify", "--end-of-options", ref).decode().strip()
        return _git(root, "rev-parse", "--verify", "--end-of-options", f"{named}^{{commit}}").decode().strip()
    except ConfigError:
        raise unknown from None


def _layouts(data: Any) -> Iterator[str]:
    for key, value in data.items() if isinstance(data, dict) else ():
        yield from [value] if key == "layout" and isinstance(value, str) else _layouts(value)


def _write(root: Path, commit: str, names: Iterable[str], top: Path) -> None:
    names = list(names)
    asked = b"".join(os.fsencode(f"{commit}:{name}\n") for name in names)
    answers, position = _git(root, "cat-file", "--batch", "--follow-symlinks", given=asked), 0
    for name in names:
        end = answers.index(b"\n", position)
        *words, size = answers[position:end].split()
        position = end + 1
        if size.isdigit():  # a link that leads nowhere has content too, but a submodule has none
            if words[-1] == b"blob":
                (top / name).parent.mkdir(parents=True, exist_ok=True)
                (top / name).write_bytes(answers[position : position + int(size)])
            position += int(size) + 1


def _git(root: Path, *arguments: str, given: bytes = b"") -> bytes:
    try:
        done = subprocess.run(["git", *arguments], cwd=root, input=given, capture_output=True)
    except FileNotFoundError:
        raise ConfigError("--base needs git, which is not on the PATH.") from None
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip().partition("\n")[0]
        raise ConfigError(f"--base needs the project to be in a git repository. Git said: {said}")
    return done.stdout


MIN_SIMILARITY = 0.7


def plan_against_ref(project: ProjectConfig, ref: str) -> Plan:
    datasets, invalid = split_invalid(project)
    with checkout_project(project.root, ref) as root:
        base = ProjectConfig(root) if (root / PLATFORM_FILE).is_file() else None
        files = {path.stem: path for path in dataset_files(root)} if base else {}
        gone = {name: path for name, path in files.items() if name not in project.ids}
        former = dict(_renamings(gone, [each for each in datasets if each.id not in files]))
        planned = []
        for dataset in datasets:
            changes = DatasetChanges(id=dataset.id, status="new", file=project.relative_path(dataset.file))
            if base and (old_id := former.get(dataset.id, dataset.id)) in files:
                _compare(base, files[old_id], dataset, changes)
            else:
                plain = dataset_settings(type(dataset.config)())
                changes.settings = diff_settings(plain, dataset_settings(dataset.config))
            changes.effects += missing_trigger_effects(dataset) if changes.status != "unchanged" else ()
            changes.effects += _sink_effects(dataset, changes)
            planned.append(changes)
        _add_column_effects(base, datasets, {each.id: each for each in planned}, former)
        for name in gone.keys() - former.values():
            text = f"Its YAML file is gone. Nothing loads its table any more, which stays until: dsp drop {name}"
            planned.append(DatasetChanges(id=name, status="orphaned", effects=[effect("storage", "warns", text)]))
        add_downstream(planned, datasets)
        return build_plan(ref, _project_changes(base, project), [*invalid, *planned])


def _sink_effects(dataset: DatasetSpec, changes: DatasetChanges) -> list[Effect]:
    """Only of the sinks that change, or every pull request would have them."""
    names = set(changed_sinks(dataset, changes.settings))
    return [sink_effect(note) for note in overwrite_notes(dataset, reads_storage=False) if note.sink in names]


def _add_column_effects(
    base: ProjectConfig | None, datasets: list[DatasetSpec], planned: dict[str, DatasetChanges], former: dict[str, str]
) -> None:
    """`former` has the old ids of renamed datasets."""
    if all(changes.status == "unchanged" for changes in planned.values()):
        return
    olds = {old.id: old for old in base.datasets()[0]} if base else {}
    at_base, flow = ColumnImpact(), ColumnImpact()
    for each in in_dependency_order(olds.values()):
        at_base.add(each, each.config, PredictedSchema())
    for dataset in in_dependency_order(datasets):
        old = olds.get(former.get(dataset.id, dataset.id))
        before = at_base.after[old.id.lower()] if old else PredictedSchema()
        if planned[dataset.id].status == "unchanged" and not flow.changing(dataset.config.selections):
            flow.add_unchanged(dataset, before)
        else:
            flow.add(dataset, old.config if old else None, before)
    for dataset in datasets:
        planned[dataset.id].effects += flow.effects(dataset.id)


def _compare(base: ProjectConfig, file: Path, dataset: DatasetSpec, changes: DatasetChanges) -> None:
    was, is_renamed = base.relative_path(file), file.stem != dataset.id
    try:
        old = base.dataset(file.stem)
    except InvalidConfig as error:
        place = f"{error.mistakes[0].file}:{error.mistakes[0].line}"
        text = f"It was not valid at the base ({place}), so its settings cannot be compared."
        changes.effects.append(effect("file", "warns", text))
    else:
        changes.settings = diff_settings(
            *(settings_in_project(e) | explicit_settings({"space": e.space}) for e in (old, dataset))
        )
        changes.effects += predict_effects(old, dataset, changes.settings)
    changes.status = "changed" if changes.settings or changes.effects else "unchanged"
    if is_renamed:
        changes.status = "renamed"
        changes.effects.append(effect("file", "warns", f"It was {was}. {rename_advice(file.stem, dataset.id)}"))
    elif was != changes.file:
        changes.status = "moved"
        changes.effects.append(effect("file", "informs", f"It was {was}. It keeps its table."))


def _renamings(gone: dict[str, Path], new: list[DatasetSpec]) -> Iterator[tuple[str, str]]:
    """New ids with their old ones: files that are more like each other than either is like any other."""
    old_words = {name: _words(path) for name, path in gone.items()}
    likeness = {
        (dataset.id, name): 2 if name.lower() == dataset.id.lower() else matcher.ratio()
        for dataset, words in ((each, _words(each.file)) for each in new if gone)
        for name in gone
        if (matcher := SequenceMatcher(None, old_words[name], words)).quick_ratio() >= MIN_SIMILARITY
        or name.lower() == dataset.id.lower()
    }
    for pair, score in likeness.items():
        rivals = (other for each, other in likeness.items() if each != pair and set(each) & set(pair))
        if score >= MIN_SIMILARITY and all(other < score for other in rivals):
            yield pair


def _words(path: Path) -> list[bytes]:
    lines = path.read_bytes().splitlines()
    return [word for line in lines if not line.lstrip().startswith(b"#") for word in line.split()]


def _project_changes(base: ProjectConfig | None, project: ProjectConfig) -> Changes:
    changes, before = Changes(effects=list(_grants_changes(base, project))), flatten_settings(type(project.platform)())
    if base is None:
        changes.effects.append(effect("file", "informs", "The base has no project in this folder."))
    else:
        try:
            before = flatten_settings(base.platform)
        except InvalidConfig:
            text = f"{PLATFORM_FILE} was not valid at the base, so all of its settings are listed."
            changes.effects.append(effect("file", "warns", text))
        else:
            if base.platform.storage != project.platform.storage:
                text = "Tables do not follow storage: every dataset starts empty, unless they are copied there first."
                changes.effects.append(effect("storage", "warns", text))
    changes.settings = diff_settings(before, flatten_settings(project.platform))
    return changes


def _grants_changes(base: ProjectConfig | None, project: ProjectConfig) -> Iterator[Effect]:
    before = GrantsConfig()
    try:
        before = base.grants if base else before
    except InvalidConfig:
        yield effect("file", "warns", f"{GRANTS_FILE} was not valid at the base, so all of its entries are new.")
    yield from grant_effects(before, project.grants)
