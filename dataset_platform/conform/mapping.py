"""Column mapping: which column each header of a file fills.

A header that matches no column names a new one. That is the first step of schema evolution, which
`loading/schema_evolution.py` completes.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.errors import Advice, Finding, Rejected
from dataset_platform.schema.columns import Column, Columns
from dataset_platform.schema.names import column_name, header_symbols, loose_name, unique_name
from dataset_platform.text import quoted

MAX_NAME_LENGTH = 255

_Aliases = list[tuple[str, Column]]
"""Header texts, each with the column that it stands for."""


def known_columns(config: DatasetConfig, stored: Columns) -> Columns:
    """The stored and declared columns that a file can fill."""
    columns = stored | {name: Column(name) for name in config.columns if name not in stored}
    return {name: column for name, column in columns.items() if name not in config.generated_columns}


def map_headers(
    headers: list[str], config: DatasetConfig, stored: Columns, header_mapping: Mapping[str, str]
) -> list[str]:
    """A column name for each header: a known column's, or a new one. `header_mapping` comes first."""
    known = known_columns(config, stored)
    matches: dict[int, str] = {}
    for aliases in _aliases_by_priority(config, known, header_mapping):
        for normalize in (str.strip, _ignoring_case, loose_name):
            _add_matches(matches, headers, aliases, normalize)

    # A declared `amount_2` that no header has matched is the place for a second `Amount`.
    vacant = {name for name, column in known.items() if not column.header and not _declared_header(config, name)}
    taken = {*known, *matches.values(), *config.generated_columns} - (vacant - set(matches.values()))
    names = []
    for position, header in enumerate(headers):
        name = matches.get(position)
        if name is None:
            preferred = column_name(header)[:MAX_NAME_LENGTH].rstrip("_") or f"column_{position + 1}"
            name = unique_name(preferred, taken)
            taken.add(name)
        names.append(name)

    for header, name in header_mapping.items():
        if headers and name not in names:
            raise Rejected(Finding(f"has no header {quoted(header)} to map to {name}"))
    if names and not set(names) & {*known, *header_mapping.values()}:
        _reject_unrelated_file(config, stored, known)
    return names


def _aliases_by_priority(
    config: DatasetConfig, known: Columns, header_mapping: Mapping[str, str]
) -> Iterator[_Aliases]:
    """First `header_mapping`, then `from`, then the columns' stored headers, labels and names."""
    yield [(header, Column(name)) for header, name in header_mapping.items()]

    declared = {name: column for name, column in config.columns.items() if name in known}
    yield [(column.from_, Column(name, header=column.from_)) for name, column in declared.items() if column.from_]

    columns = {
        name: replace(column, header=column.header or _declared_header(config, name)) for name, column in known.items()
    }
    stored_headers = [(column.header, column) for column in columns.values() if column.header]
    labels = [(column.label, columns[name]) for name, column in declared.items() if column.label]
    names = [(column.name, column) for column in columns.values()]
    yield [*stored_headers, *labels, *names]


def _declared_header(config: DatasetConfig, name: str) -> str | None:
    return config.columns[name].from_ if name in config.columns else None


def _add_matches(
    matches: dict[int, str], headers: list[str], aliases: _Aliases, normalize: Callable[[str], str]
) -> None:
    """Match the unmatched headers that equal an alias once both are normalized. `matches` has names by position."""
    if len(matches) == len(headers):
        return
    taken = set(matches.values())
    columns_by_alias: dict[str, dict[str, Column]] = {}
    for alias, column in aliases:
        if column.name not in taken:
            columns_by_alias.setdefault(normalize(alias), {})[column.name] = column
    if not columns_by_alias:
        return
    for position, header in enumerate(headers):
        if position in matches or not normalize(header):
            continue
        candidates = [
            column
            for column in columns_by_alias.get(normalize(header), {}).values()
            if column.name not in taken and _symbols_agree(header, column)
        ]
        if normalize is loose_name and len({column.header for column in candidates}) > 1:
            names = " or ".join(column.name for column in candidates)
            reason = f"the header {quoted(header)} could fill {names}"
            advice = [Advice("map", "To choose for one load")]
            raise Rejected(Finding(reason, fix="Choose one with `from` in the YAML.", advice=advice))
        if candidates:
            matches[position] = candidates[0].name
            taken.add(candidates[0].name)


def _ignoring_case(header: str) -> str:
    return " ".join(header.casefold().split())


def _symbols_agree(header: str, column: Column) -> bool:
    """`Amount (€)` does not match the column of `Amount ($)`, nor `Fee` that of `Fee %`. `Amount` matches both."""
    in_file = header_symbols(header)
    in_column = header_symbols(column.header or "")
    if in_file == in_column or not column.header:
        return True
    return not (in_file and in_column) and "%" not in in_file | in_column


def _reject_unrelated_file(config: DatasetConfig, stored: Columns, known: Columns) -> None:
    """Reject a file that fills no known column, unless the dataset expects none yet."""
    adds_columns = config.load.extra_columns == "add"
    optional = {
        name
        for name, column in config.columns.items()
        if column.default is not None or (column.tags and column.has_only_tags)
    }
    expected = [name for name in known if name in stored or not adds_columns or name not in optional]
    if not expected:
        return
    shown = ", ".join(expected[:8])
    if len(expected) > 8:
        shown += ", …"
    fix = "If it is the right file, map its headers with `from` in the YAML."
    advice = [Advice("map", "To map them for one load")]
    raise Rejected(Finding(f"none of its columns is one of the dataset's ({shown})", fix=fix, advice=advice))
