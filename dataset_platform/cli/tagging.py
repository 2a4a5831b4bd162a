"""The command that suggests, writes and removes the tags of columns."""

from dataclasses import asdict
from typing import Annotated

import typer

from dataset_platform.cli.options import AsJson, Id, project_of
from dataset_platform.cli.output import say, say_json, say_table
from dataset_platform.errors import ConfigError
from dataset_platform.text import counted

_WHICH = "Only these columns, or all, or unclassified. With =TAG, that tag, whether it is suggested or not."


def tag(
    context: typer.Context,
    dataset_id: Id,
    which: Annotated[list[str] | None, typer.Argument(metavar="[COLUMN[=TAG]]...", help=_WHICH)] = None,
    write: Annotated[bool, typer.Option("--write", help="Add the tags to the YAML.")] = False,
    remove: Annotated[bool, typer.Option("--remove", help="Take the tags out of the YAML.")] = False,
    as_json: AsJson = False,
) -> None:
    """Suggest tags for columns from their names and values. Changes nothing without --write or --remove."""
    from dataset_platform.authoring import tagging
    from dataset_platform.authoring.tagging import write_tags
    from dataset_platform.privacy.tags.classification import classified_table, personal_columns
    from dataset_platform.store.snapshot import Snapshot

    if remove and (write or not which):
        raise ConfigError("Use --remove without --write, and with COLUMN, COLUMN=TAG or all.")
    project = project_of(context)
    dataset = project.dataset(dataset_id)
    config, snapshot = dataset.config, Snapshot(dataset.table_folder)
    columns = list(dict.fromkeys([*snapshot.columns, *config.columns]))
    unclassified = classified_table(dataset, snapshot).unclassified
    chosen = tagging.parse_tag_choices(which or columns, columns, unclassified)
    stated = [(column, own) for column, own in chosen if own]
    if stated and not (write or remove):
        raise ConfigError("COLUMN=TAG goes with --write or --remove.")
    found = [] if remove else [s for s in tagging.suggestions_for(dataset, snapshot) if (s.column, None) in chosen]
    pairs = [*((each.column, each.tag) for each in found), *stated] if write else []
    tags = tagging.tags_after_removing(config, chosen) if remove else tagging.tags_after_adding(config, pairs)
    if tags:
        write_tags(dataset, tags)
        dataset = project_of(context).dataset(dataset_id)
        unclassified = classified_table(dataset, snapshot).unclassified
    changes = [(c, t) for c, now in tags.items() for t in sorted(set(now) ^ set(tagging.tags_of(config, c)))]
    file, personal = project.relative_path(dataset.file), personal_columns(dataset)
    classes = {
        "personal_columns": [column for column in columns if column in personal],
        "unclassified_columns": unclassified,
    }
    if as_json:
        listed = [{"column": column, "tag": own} for column, own in changes]
        done = {"written": listed if write else [], "removed": listed if remove else []}
        return say_json({"file": file, "suggestions": list(map(asdict, found)), **done, **classes})
    if found:
        say_table(["Column", "Tag", "Why"], [(each.column, each.tag, each.reason) for each in found])
    if changes:
        say(f"{'Removed' if remove else 'Wrote'} {counted(len(changes), 'tag')} {'from' if remove else 'to'} {file}.")
    elif found:
        say(f"To write them: dsp tag {' '.join([dataset.id, '--write', *(which or [])])}")
    else:
        say("There is no such tag to remove." if remove else "There is no new tag.")
    if snapshot.version < 0 and not remove and not stated:
        say("Nothing is loaded yet, so only the names of declared columns were judged.")
    _say_classes(dataset.id, **classes)
    return None


def _say_classes(dataset_id: str, personal_columns: list[str], unclassified_columns: list[str]) -> None:
    if personal_columns:
        say(f"Personal: {', '.join(personal_columns)}.")
    if unclassified_columns:
        say(f"Unclassified text, which a masking rule by tags refuses: {', '.join(unclassified_columns)}.")
        say(f"For each that is personal: dsp tag {dataset_id} --write COLUMN=personal")
        say(f"Then, for the rest: dsp tag {dataset_id} --write unclassified=not_personal")
