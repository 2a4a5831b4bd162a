"""What `describe` says: an org's objects, and their fields."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from dataset_platform.errors import SourceError
from dataset_platform.sources.pulls.options import resolve_name
from dataset_platform.sources.salesforce.client import RequestRefused, SalesforceClient

COMPOUND = ("address", "location")
_POLYMORPHIC = "Name"
"""The object that describes what can be selected through a lookup to several objects, such as Owner."""


@dataclass(frozen=True)
class ObjectField:
    name: str
    """The API name, after the relationships that lead to it."""
    type: str
    label: str = ""
    precision: int = 0
    scale: int = 0
    is_nillable: bool = False
    part_of: str | None = None
    relationship: str | None = None
    targets: tuple[str, ...] = ()


@dataclass(frozen=True)
class SObject:
    name: str
    fields: dict[str, ObjectField]


class ObjectCatalog:
    def __init__(self, org: SalesforceClient) -> None:
        self._org = org
        self._described: dict[str, SObject] = {}

    def objects(self) -> list[dict[str, Any]]:
        return [each for each in self._org.send("sobjects")["sobjects"] if each["queryable"]]

    def find(self, name: str, setting: str) -> str:
        """The object's own spelling. Any text is safe, since it is only looked up."""
        names = [each["name"] for each in self.objects()]
        try:
            return resolve_name(name, names, setting, "object")
        except SourceError as error:
            raise SourceError(f"{error} For those its user may query: dsp discover {self._org.access.name}") from None

    def describe(self, name: str) -> SObject:
        if name not in self._described:
            try:
                reply = self._org.send(f"sobjects/{name}/describe")
            except RequestRefused as refused:
                if refused.status != 404:
                    raise
                reply = self._org.send(f"sobjects/{self.find(name, 'source.object')}/describe")
            self._described[name] = SObject(reply["name"], {each["name"]: _field(each) for each in reply["fields"]})
        return self._described[name]

    def field(self, sobject: SObject, path: str, setting: str) -> ObjectField:
        prefix, _, field = self._follow(sobject, path, setting)
        return replace(field, name=prefix + field.name)

    def columns(self, sobject: SObject, paths: Sequence[str]) -> list[ObjectField]:
        """Without paths, all but files' contents. An address or a location stands for its parts."""
        if not paths:
            return [field for field in sobject.fields.values() if field.type not in (*COMPOUND, "base64")]
        columns = []
        for path in paths:
            prefix, owner, field = self._follow(sobject, path, "source.columns")
            parts = [part for part in owner.fields.values() if part.part_of == field.name and part is not field]
            chosen = parts if field.type in COMPOUND and parts else [field]
            columns += [replace(each, name=prefix + each.name) for each in chosen]
        return columns

    def _follow(self, owner: SObject, path: str, setting: str) -> tuple[str, SObject, ObjectField]:
        *steps, last = path.split(".")
        prefix = ""
        for step in steps:
            lookups = {f.relationship: f.targets for f in owner.fields.values() if f.relationship and f.targets}
            relationship = resolve_name(step, list(lookups), setting, f"{owner.name} relationship")
            target, *others = lookups[relationship]
            prefix, owner = f"{prefix}{relationship}.", self.describe(_POLYMORPHIC if others else target)
        return prefix, owner, owner.fields[resolve_name(last, list(owner.fields), setting, f"{owner.name} field")]


def _field(described: dict[str, Any]) -> ObjectField:
    return ObjectField(
        name=described["name"],
        type=described["type"],
        label=described["label"],
        precision=described["precision"],
        scale=described["scale"],
        is_nillable=described["nillable"],
        part_of=described.get("compoundFieldName"),
        relationship=described["relationshipName"],
        targets=tuple(described["referenceTo"]),
    )
