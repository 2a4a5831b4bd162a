"""What masking a table does to others: foreign keys and triggers."""

from collections.abc import Collection
from graphlib import CycleError, TopologicalSorter

from dataset_platform.delivery.overwriting.session import Reference, Session, Shape, TableName
from dataset_platform.delivery.overwriting.table_mask import TableMask
from dataset_platform.errors import ConfigError


def follow_references(session: Session, masks: list[TableMask]) -> list[tuple[Shape, str]]:
    """Refuse what would break a foreign key. Returns the columns that follow by ON UPDATE CASCADE, as we leave them."""
    references, tables = session.references(), {(table.schema, table.name): table for table in session.tables()}
    masked = {(mask.shape.name, name): mask for mask in masks for name in mask.target.signatures}
    referenced = {(each.parent, name) for each in references for name in each.parent_columns}
    followers: dict[tuple[TableName, str], Shape] = {}
    for each in references:
        for own, theirs in zip(each.columns, each.parent_columns, strict=True):
            if not (parent := masked.get((each.parent, theirs))):
                continue
            child = session.shape(tables[each.child])
            reasons = {
                "without ON UPDATE CASCADE": not each.cascades,
                "and would lose its rows' link to null": parent.masker.masks[theirs].method == "null",
                "and is part of that table's primary key": own in child.key,
                "and is referred to in turn": (each.child, own) in referenced or each.child == each.parent,
            }
            if why := next((reason for reason, holds in reasons.items() if holds), None):
                place = f"{theirs} of {parent.target.shown}"
                raise ConfigError(f"{place} cannot be masked: {own} of {child.table.display_name} refers to it {why}.")
            followers[each.child, own] = child
    for each in references:
        for own in each.columns:
            if not (mask := masked.get((each.child, own))) or mask.masker.masks[own].method == "null":
                continue
            if (each.child, own) not in followers:
                raise ConfigError(
                    f"{own} of {mask.target.shown} refers to {each.parent[1]}, so it can only be masked with null, "
                    "or follow that table's column in the same job by ON UPDATE CASCADE."
                )
            mask.target.signatures.pop(own, None)
    return [(shape, name) for (_, name), shape in followers.items()]


def children_first(names: Collection[TableName], references: list[Reference]) -> list[TableName]:
    """So that a rollback, which goes backwards, brings a row back before those that refer to it."""
    children = {name: [r.child for r in references if r.parent == name and r.child != name] for name in names}
    try:
        return [name for name in TopologicalSorter(children).static_order() if name in names]
    except CycleError:
        return list(names)


def refuse_triggers(shape: Shape, setting: str) -> None:
    if shape.triggers:
        raise ConfigError(
            f"{shape.table.display_name} has the triggers {', '.join(shape.triggers)}. They may copy the originals elsewhere "
            f"or change other columns, which no rollback takes back. Disable them, or state {setting}.triggers: fire."
        )
