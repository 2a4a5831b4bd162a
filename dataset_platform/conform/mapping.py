"""Column mapping: which column each header of a file fills.

A header that matches no column names a new one. That is the first step of schema evolution, which
`loading/schema_evolution.py` completes.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace

from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.errors import Advice, Finding, Rejected
from dataset_platform.schema.columns import Column, Columns
from dataset_platform.schema.names import column_name, header_symbols, loose_name, unique_name
from dataset_platform.text import quoted

MAX_NAME_LENGTH = 255

LEAVE_OUT = ""
"""In a load's header mapping, the column of a header that is not to be loaded."""

_Aliases = list[tuple[str, Column]]
"""Header texts, each with the column that it stands for."""


def known_columns(config: DatasetConfig, stored: Columns) -> Columns:
    """The stored and declared columns that a file can fill."""
    columns = stored | {name: Column(name) for name in config.columns if name not in stored}
    return {name: column for name, column in columns.items() if name not in config.generated_columns}


def map_headers(
    headers: list[str], config: DatasetConfig, stored: Columns, header_mapping: Mapping[str, str]
) -> list[str]:
    """A column name for each header: a known column's, or a new one. `header_mapping` comes first.

    A header that the mapping leaves out gets a name that no column has.
    """
    known = known_columns(config, stored)
    headers = _with_position_keys(headers, header_mapping)
    left_out = left_out_positions(headers, header_mapping)
    mapped = {header: name for header, name in header_mapping.items() if name != LEAVE_OUT}
    matches = _match_known_columns(headers, config, known, mapped, left_out)

    # A declared `amount_2` that no header has matched is the place for a second `Amount`.
    vacant = {name for name, column in known.items() if not column.header and not _declared_headers(config, name)}
    taken = {*known, *matches.values(), *config.generated_columns} - (vacant - set(matches.values()))
    for position, header in enumerate(headers):
        if position not in matches:
            matches[position] = _new_name(header, position, taken)
    loaded_names = set(matches.values()) - {LEAVE_OUT}
    taken.update(vacant, config.key, filter(None, [config.load.updated_at]))
    for position in sorted(left_out):
        matches[position] = _new_name(headers[position], position, taken)

    for header, name in mapped.items():
        if headers and name not in loaded_names:
            raise Rejected(Finding(f"has no header {quoted(header)} to map to {name}"))
    if headers and not loaded_names:
        raise Rejected(Finding("has only headers that the mapping leaves out"))
    if headers and not loaded_names & {*known, *mapped.values()}:
        _reject_unrelated_file(config, stored, known)
    return [matches[position] for position in range(len(headers))]


def left_out_positions(headers: list[str], header_mapping: Mapping[str, str]) -> set[int]:
    """Where the headers are that the mapping leaves out. A misspelt one rejects the file, or its values would load."""
    headers = _with_position_keys(headers, header_mapping)
    positions: set[int] = set()
    for unwanted, name in header_mapping.items():
        if name != LEAVE_OUT or not headers:
            continue
        for normalize in _NORMALIZERS:
            wanted = normalize(unwanted)
            found = {position for position, header in enumerate(headers) if wanted and normalize(header) == wanted}
            if found:
                positions |= found
                break
        else:
            raise Rejected(Finding(f"has no header {quoted(unwanted)} to leave out"))
    return positions


def position_key(position: int) -> str:
    """In a header mapping, this names a column whose header is empty or repeated."""
    return f"(column {position + 1})"


def _with_position_keys(headers: list[str], header_mapping: Mapping[str, str]) -> list[str]:
    keys = header_mapping.keys() - set(headers)
    if not keys:
        return headers
    return [
        position_key(position) if position_key(position) in keys else header for position, header in enumerate(headers)
    ]


def _new_name(header: str, position: int, taken: set[str]) -> str:
    """A name that is not in `taken`, to which it is added."""
    name = unique_name(column_name(header)[:MAX_NAME_LENGTH].rstrip("_") or f"column_{position + 1}", taken)
    taken.add(name)
    return name


def _match_known_columns(
    headers: list[str], config: DatasetConfig, known: Columns, mapped: Mapping[str, str], left_out: set[int]
) -> dict[int, str]:
    """Names by position: first those of `mapped`, then by `from`, then by stored header, label or name."""
    matches = dict.fromkeys(left_out, LEAVE_OUT)

    def match(aliases: _Aliases) -> None:
        for normalize in _NORMALIZERS:
            _add_matches(matches, headers, aliases, normalize)

    match([(header, Column(name)) for header, name in mapped.items()])

    declared = {name: column for name, column in config.columns.items() if name in known}
    match([(header, Column(name, header=header)) for name, column in declared.items() for header in column.headers])
    for name, column in declared.items():
        if len(column.headers) > 1 and name not in mapped.values():
            _reject_second_header(name, column.headers, headers, matches)

    columns = {
        name: replace(column, header=column.header or next(iter(_declared_headers(config, name)), None))
        for name, column in known.items()
    }
    stored_headers = [(column.header, column) for column in columns.values() if column.header]
    labels = [(column.label, columns[name]) for name, column in declared.items() if column.label]
    names = [(column.name, column) for column in columns.values()]
    match([*stored_headers, *labels, *names])
    return matches


def _declared_headers(config: DatasetConfig, name: str) -> tuple[str, ...]:
    return config.columns[name].headers if name in config.columns else ()


def _reject_second_header(name: str, aliases: tuple[str, ...], headers: list[str], matches: dict[int, str]) -> None:
    """Reject a file that has two of the names in a column's `from`."""
    first = next((headers[position] for position, match in matches.items() if match == name), None)
    if first is None:
        return
    own_alias = next(alias for normalize in _NORMALIZERS for alias in aliases if normalize(alias) == normalize(first))
    others = [(alias, Column(name, header=alias)) for alias in aliases if alias != own_alias]
    retry = {position: LEAVE_OUT for position, header in enumerate(headers) if position in matches or header == first}
    for normalize in _NORMALIZERS:
        _add_matches(retry, headers, others, normalize)
    for position, match in retry.items():
        if match == name:
            reason = f"has both {quoted(first)} and {quoted(headers[position])}, and either could fill {name}"
            fix = f"Keep only one of them in columns.{name}.from."
            raise Rejected(Finding(reason, fix=fix, advice=[Advice("map", "To choose for one load")]))


def _add_matches(
    matches: dict[int, str], headers: list[str], aliases: _Aliases, normalize: Callable[[str], str]
) -> None:
    """Match the unmatched headers that equal an alias once both are normalized. `matches` has names by position."""
    if len(matches) == len(headers):
        return
    taken = set(matches.values())
    columns_by_alias: dict[str, list[Column]] = {}
    for alias, column in aliases:
        if column.name not in taken:
            columns_by_alias.setdefault(normalize(alias), []).append(column)
    if not columns_by_alias:
        return
    for position, header in enumerate(headers):
        if position in matches or not normalize(header):
            continue
        candidates = {
            column.name: column
            for column in columns_by_alias.get(normalize(header), ())
            if column.name not in taken and _symbols_agree(header, column)
        }
        if normalize is loose_name and len({column.header for column in candidates.values()}) > 1:
            names = " or ".join(candidates)
            reason = f"the header {quoted(header)} could fill {names}"
            advice = [Advice("map", "To choose for one load")]
            raise Rejected(Finding(reason, fix="Choose one with `from` in the YAML.", advice=advice))
        if candidates:
            matches[position] = next(iter(candidates))
            taken.add(matches[position])


def _ignoring_case(header: str) -> str:
    return " ".join(header.casefold().split())


_NORMALIZERS = (str.strip, _ignoring_case, loose_name)
"""The ways to compare headers, the strictest first."""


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
