"""Which column each of a file's headers fills."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.errors import Finding, Rejected
from dataset_platform.schema.columns import Column, Columns
from dataset_platform.schema.names import column_name, header_symbols, loose_name, unique_name
from dataset_platform.text import quoted

MAX_NAME_LENGTH = 255


def known_columns(config: DatasetConfig, stored: Columns) -> Columns:
    """The stored and declared columns that a file can fill."""
    columns = stored | {name: Column(name) for name in config.columns if name not in stored}
    return {name: column for name, column in columns.items() if name not in config.generated_columns}


def map_headers(headers: list[str], config: DatasetConfig, stored: Columns, chosen: Mapping[str, str]) -> list[str]:
    """A name for each header: a known column's, or a new one. `chosen` maps headers by hand, and comes first."""
    known = known_columns(config, stored)
    targets: dict[int, str] = {}
    for claims in _claims(config, known, chosen):
        for form in (str.strip, _caseless, loose_name):
            _match(headers, claims, form, targets)
    # A declared `amount_2` that no header has claimed is the place for a second `Amount`.
    vacant = {name for name, column in known.items() if not column.header and not _from(config, name)}
    taken = {*known, *targets.values(), *config.generated_columns} - (vacant - set(targets.values()))
    for position, header in enumerate(headers):
        if position not in targets:
            targets[position] = unique_name(
                column_name(header)[:MAX_NAME_LENGTH].rstrip("_") or f"column_{position + 1}", taken
            )
            taken.add(targets[position])
    names = [targets[position] for position in range(len(headers))]
    for header, name in chosen.items():
        if headers and name not in names:
            raise Rejected(Finding(f"has no header {quoted(header)} to map to {name}"))
    _check_something_matches(names, config, stored, known, chosen)
    return names


def _claims(config: DatasetConfig, known: Columns, chosen: Mapping[str, str]) -> Iterator[list[tuple[str, Column]]]:
    """The headers that each column answers to, the strongest claims first."""
    known = {name: replace(c, header=c.header or _from(config, name)) for name, c in known.items()}
    declared = [(known[name], column) for name, column in config.columns.items() if name in known]
    yield [(header, Column(name)) for header, name in chosen.items()]
    yield [(own.from_, Column(column.name, header=own.from_)) for column, own in declared if own.from_]
    labels = [(own.label, column) for column, own in declared if own.label]
    yield [*((c.header, c) for c in known.values() if c.header), *labels, *((c.name, c) for c in known.values())]


def _from(config: DatasetConfig, name: str) -> str | None:
    return config.columns[name].from_ if name in config.columns else None


def _match(
    headers: list[str], claims: list[tuple[str, Column]], form: Callable[[str], str], targets: dict[int, str]
) -> None:
    if len(targets) == len(headers):
        return
    taken = set(targets.values())
    claimants: dict[str, dict[str, Column]] = {}
    for text, column in claims:
        if column.name not in taken:
            claimants.setdefault(form(text), {})[column.name] = column
    for position, header in enumerate(headers) if claimants else ():
        if position in targets or not form(header):
            continue
        rivals = [c for c in claimants.get(form(header), {}).values() if c.name not in taken and _agree(header, c)]
        if form is loose_name and len(rivals) > 1 and len({column.header for column in rivals}) > 1:
            fix = f"Say which with `from` in the YAML, or with --map {quoted(f'{header}={rivals[0].name}')}."
            names = " or ".join(column.name for column in rivals)
            raise Rejected(Finding(f"the header {quoted(header)} could fill {names}", fix=fix))
        if rivals:
            targets[position] = rivals[0].name
            taken.add(rivals[0].name)


def _caseless(header: str) -> str:
    return " ".join(header.casefold().split())


def _agree(header: str, column: Column) -> bool:
    """`Amount (€)` is not the column that `Amount ($)` brought, nor `Fee` that of `Fee %`."""
    own, theirs = header_symbols(header), header_symbols(column.header or "")
    return own == theirs or not column.header or (not (own and theirs) and "%" not in own | theirs)


def _check_something_matches(
    names: list[str], config: DatasetConfig, stored: Columns, known: Columns, chosen: Mapping[str, str]
) -> None:
    takes_no_others = config.load.extra_columns != "add"
    optional = {
        name for name, own in config.columns.items() if own.default is not None or (own.tags and own.has_only_tags)
    }
    awaited = [name for name in known if name in stored or takes_no_others or name not in optional]
    if names and awaited and not set(names) & {*known, *chosen.values()}:
        shown = ", ".join(awaited[:8]) + ", …" * (len(awaited) > 8)
        fix = "If it is the right file, map its headers with `from` in the YAML, or with --map HEADER=COLUMN."
        raise Rejected(Finding(f"none of its columns is one of the dataset's ({shown})", fix=fix))
