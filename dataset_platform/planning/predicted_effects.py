"""What a load would make of changed settings, as far as that can be told without its table."""

from collections.abc import Iterator, Sequence

from dataset_platform.config.models.checks import expand_checks
from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.models.derived import DerivedSource
from dataset_platform.config.models.modes import KEYED_MODES
from dataset_platform.config.models.pulls import PulledSource
from dataset_platform.config.project import DatasetSpec
from dataset_platform.loading.prepared_keys import compared_columns, only_adds_steps
from dataset_platform.planning.config_effects import changed_read_settings, full_pull_warning, sensitivity_effects
from dataset_platform.planning.plan import Effect, SettingChange, effect
from dataset_platform.planning.settings_diff import CODE_PREFIX
from dataset_platform.sources.pulls.fingerprints import fingerprints_differ, origin_fingerprint

_ASK = "dsp plan without --base tells"


def predict_effects(old: DatasetSpec, new: DatasetSpec, changed: Sequence[SettingChange]) -> Iterator[Effect]:
    """It takes for granted that the table has rows."""
    before, after = old.config, new.config
    yield from sensitivity_effects(before, after)
    if any(each.key == "storage" for each in changed):
        return
    if (before.mode == "history") != (after.mode == "history"):
        way = f"dsp {'drop' if after.is_derived else 'reload'} {new.id}"
        text = f"A table that was loaded in mode {before.mode} refuses loads in mode {after.mode} until: {way}"
        yield effect("mode", "blocks", text)
        return
    yield from _types(before, after)
    yield from _constraints(before, after)
    yield from _retention(before, after)
    yield from _source(old, new, changed)
    if after.is_derived:
        return
    for name in compared_columns(after) if after.mode != "replace" else ():
        if not only_adds_steps(before.preparation.get(name, ()), after.preparation.get(name, ())):
            text = f"Stored values of {name} were prepared otherwise, so loads are refused until: dsp reload {new.id}"
            yield effect("reload", "blocks", text, name)
    if keys := changed_read_settings(before, after, changed):
        text = f"Stored rows stay as they were read, by other {', '.join(keys)}."
        yield effect("reload", "warns", f"{text} To read them again: dsp reload {new.id}")


def _types(before: DatasetConfig, after: DatasetConfig) -> Iterator[Effect]:
    for name, column in after.columns.items():
        was = before.columns[name].type if name in before.columns else None
        if column.type and column.type != was:
            change = f"{name} changes from {was} to {column.type}" if was else f"{name} is declared as {column.type}"
            if after.mode == "replace":
                yield effect("type", "informs", f"{change}: the next delivery takes the place of all rows.", name)
            else:
                text = f"{change}: loads fail unless every stored value survives that. {_ASK} whether they do."
                yield effect("type", "warns", text, name)


def _constraints(before: DatasetConfig, after: DatasetConfig) -> Iterator[Effect]:
    keys = []
    for name, column in after.columns.items():
        was = before.columns.get(name) or type(column)()
        is_shorter = column.max_length and (not was.max_length or column.max_length < was.max_length)
        stricter = {"unique": column.unique > was.unique, "nullable": column.nullable < was.nullable}
        keys += [f"columns.{name}.{key}" for key, is_so in (stricter | {"max_length": is_shorter}).items() if is_so]
    if after.mode in KEYED_MODES and (before.mode not in KEYED_MODES or before.key != after.key):
        keys.append("load.key")
    known = {(rule.description, rule.entry.severity) for rule in expand_checks(before.checks)}
    keys += [f"check {r.name}" for r in expand_checks(after.checks) if (r.description, r.entry.severity) not in known]
    if keys:
        yield effect("constraint", "warns", f"Stored rows may break {', '.join(keys)}. {_ASK} how many do.")


def _retention(before: DatasetConfig, after: DatasetConfig) -> Iterator[Effect]:
    keys = ["keep.until_processed"] * (after.keep.until_processed > before.keep.until_processed)
    for key in ("batches", "age"):
        old, new = getattr(before.keep, key), getattr(after.keep, key)
        keys += [f"keep.{key}"] * bool(new and (not old or new < old))
    if keys:
        yield effect("retention", "warns", f"Stored rows may be deleted by {', '.join(keys)}. {_ASK} how many.")


def _source(old: DatasetSpec, new: DatasetSpec, changed: Sequence[SettingChange]) -> Iterator[Effect]:
    before, after = old.config.source, new.config.source
    if isinstance(before, PulledSource) and isinstance(after, PulledSource):
        sides = (before, old), (after, new)
        scopes = {s.scope_hash(each.project.connection(s.connection)) for s, each in sides}
        origins = (origin_fingerprint(each.project.connection(s.connection), new.project.root) for s, each in sides)
        is_same = len(scopes) == 1 and not fingerprints_differ(*origins)
        if is_same or not after.is_incremental or "replace" in (old.config.mode, new.config.mode):
            return
        if new.config.mode in KEYED_MODES:
            yield effect("source", "warns", full_pull_warning(new))
        else:
            text = "The source's settings have changed, so its cursor may have passed rows. Pulls are refused until:"
            yield effect("source", "blocks", f"{text} dsp refresh {new.id} --full")
    elif isinstance(after, DerivedSource):
        keys = [each.key for each in changed if each.key != "source.watch"]
        if any(key.startswith(("source.", "masking.", CODE_PREFIX)) or key.endswith(".prepare") for key in keys):
            if new.config.mode == "replace":
                yield effect("source", "informs", "Its next run builds the table anew.")
            elif after.is_incremental:
                text = f"Its next run builds the table anew, or is refused if that would lose rows. {_ASK} which."
                yield effect("source", "warns", text)
