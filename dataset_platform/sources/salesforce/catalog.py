"""An org's objects and their fields, as the `describe` calls give them. Names in settings resolve here."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from dataset_platform.errors import SourceError
from dataset_platform.sources.pulls.options import resolve_name
from dataset_platform.sources.salesforce.client import RequestRefused, SalesforceClient

COMPOUND_TYPES = ("address", "location")
_POLYMORPHIC_OBJECT = "Name"
"""The object that has the fields which can be selected through a lookup to several objects, such as Owner."""


@dataclass(frozen=True)
class ObjectField:
    """A field of a Salesforce object."""

    name: str
    """The API name. A field of a related object has its path, as in Account.Name."""
    type: str
    label: str = ""
    precision: int = 0
    scale: int = 0
    is_nillable: bool = False
    is_filterable: bool = True
    """Whether WHERE may use it."""
    compound_field: str | None = None
    """The address or location that it is a part of."""
    relationship: str | None = None
    """For a lookup, the name that paths use."""
    referenced_objects: tuple[str, ...] = ()


@dataclass(frozen=True)
class SObject:
    """A Salesforce object, such as Account."""

    name: str
    fields: dict[str, ObjectField]

    def can_filter_by(self, name: str) -> bool:
        return name in self.fields and self.fields[name].is_filterable


def queryable_objects(client: SalesforceClient) -> list[dict[str, Any]]:
    return [summary for summary in client.send("sobjects")["sobjects"] if summary["queryable"]]


def object_name(client: SalesforceClient, name: str, setting: str) -> str:
    """The org's own spelling of an object's name. The name is matched here, so it needs no escaping."""
    names = [summary["name"] for summary in queryable_objects(client)]
    try:
        return resolve_name(name, names, setting, "object")
    except SourceError as error:
        command = f"dsp discover {client.context.name}"
        raise SourceError(f"{error} For those its user may query: {command}") from None


def describe(client: SalesforceClient, name: str) -> SObject:
    """The object with its fields. A name that the org does not know is matched against its list of objects."""
    try:
        description = client.get_cached(f"sobjects/{name}/describe")
    except RequestRefused as refusal:
        if refusal.status != 404:
            raise
        description = client.get_cached(f"sobjects/{object_name(client, name, 'source.object')}/describe")
    return SObject(description["name"], {field["name"]: _parse_field(field) for field in description["fields"]})


def find_field(client: SalesforceClient, sobject: SObject, path: str, setting: str) -> ObjectField:
    """The field at a path such as Account.Name. `setting` is for the error if there is none."""
    prefix, _, field = _follow_path(client, sobject, path, setting)
    return replace(field, name=prefix + field.name)


def selected_fields(client: SalesforceClient, sobject: SObject, paths: Sequence[str]) -> list[ObjectField]:
    """The fields for source.columns, with compound fields as their parts. By default, all but file contents."""
    if not paths:
        return [field for field in sobject.fields.values() if field.type not in (*COMPOUND_TYPES, "base64")]
    selected = []
    for path in paths:
        prefix, owner, field = _follow_path(client, sobject, path, "source.columns")
        parts = [part for part in owner.fields.values() if part.compound_field == field.name and part is not field]
        if field.type not in COMPOUND_TYPES or not parts:
            parts = [field]
        selected += [replace(part, name=prefix + part.name) for part in parts]
    return selected


def _follow_path(
    client: SalesforceClient, sobject: SObject, path: str, setting: str
) -> tuple[str, SObject, ObjectField]:
    """The path's relationships as a prefix such as "Account.", the object that they lead to, and its field."""
    *steps, field_name = path.split(".")
    prefix = ""
    for step in steps:
        targets = {
            field.relationship: field.referenced_objects
            for field in sobject.fields.values()
            if field.relationship and field.referenced_objects
        }
        relationship = resolve_name(step, list(targets), setting, f"{sobject.name} relationship")
        is_polymorphic = len(targets[relationship]) > 1
        sobject = describe(client, _POLYMORPHIC_OBJECT if is_polymorphic else targets[relationship][0])
        prefix += f"{relationship}."
    field_name = resolve_name(field_name, list(sobject.fields), setting, f"{sobject.name} field")
    return prefix, sobject, sobject.fields[field_name]


def _parse_field(description: dict[str, Any]) -> ObjectField:
    return ObjectField(
        name=description["name"],
        type=description["type"],
        label=description["label"],
        precision=description["precision"],
        scale=description["scale"],
        is_nillable=description["nillable"],
        is_filterable=description["filterable"],
        compound_field=description.get("compoundFieldName"),
        relationship=description["relationshipName"],
        referenced_objects=tuple(description["referenceTo"]),
    )
