"""How sensitive each dataset is, and which grants it takes to use it.

This goes by each file's own settings, since a check may refer to a dataset that is built from the one that it judges.
"""

import shlex
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from dataset_platform.config.models.base import KeyPath, Violations
from dataset_platform.config.models.connections import Connection
from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.models.derived import inputs_key
from dataset_platform.config.models.fields import Sensitivity, sensitivity_rank
from dataset_platform.config.models.grants import GRANTS_FILE, NO_SPACE, GrantKind, GrantsConfig


@dataclass(frozen=True)
class DatasetAccess:
    id: str
    space: str
    sensitivity: Sensitivity
    is_hidden: bool
    """Whether its visibility is its space."""
    granted_upstream: frozenset["DatasetAccess"] = frozenset()
    """The datasets that took a grant on the way here. Whoever uses this one needs those grants too."""
    is_known: bool = True
    """False while its YAML, or that of an input, is wrong."""

    @property
    def needs_grant(self) -> bool:
        return self.sensitivity != "internal" or self.is_hidden or not self.is_known


class AccessPolicy:
    def __init__(
        self,
        grants: GrantsConfig,
        connections: Mapping[str, Connection],
        places: Mapping[str, tuple[str, str]],
        read: Callable[[str], DatasetConfig | None],
    ) -> None:
        """`places` has each dataset's id and space, by its id in lower case."""
        self.grants, self._connections, self._places, self._read = grants, connections, places, read
        self._found: dict[str, DatasetAccess] = {}

    def access_of(self, dataset_id: str) -> DatasetAccess:
        name = dataset_id.lower()
        if name not in self._found:
            dataset_id, space = self._places.get(name, (dataset_id, NO_SPACE))
            self._found[name] = DatasetAccess(
                dataset_id, space, "internal", False, is_known=False
            )  # this ends a cycle too
            if config := self._read(name):
                self._found[name] = self._inherited(dataset_id, space, config)
        return self._found[name]

    def missing_grants(self, space: str, dataset_id: str) -> list[DatasetAccess]:
        """The datasets that the space needs a grant for, and has none, to use this one."""
        used = self.access_of(dataset_id)
        guarded = [used] * used.needs_grant + sorted(used.granted_upstream, key=lambda each: each.id)
        return [each for each in guarded if each.space != space and not self.grants.allows(space, "dataset", each.id)]

    def is_visible(self, space: str, dataset_id: str) -> bool:
        seen = self.access_of(dataset_id)
        return not seen.is_hidden or seen.space == space or self.grants.allows(space, "dataset", seen.id)

    def may_use_connection(self, dataset_id: str, connection: str) -> bool:
        """Whether the dataset has the grant and the sensitivity that naming this connection would demand."""
        own, level = self.access_of(dataset_id), self._connections[connection].sensitivity
        if level == "internal":
            return True
        is_labelled = sensitivity_rank(own.sensitivity) >= sensitivity_rank(self._lowered(own.id, connection, level))
        return is_labelled and self.grants.allows(own.space, "connection", connection)

    def validate(self, dataset_id: str, config: DatasetConfig) -> Violations:
        own = self.access_of(dataset_id)
        for place, name in _datasets_used(config):
            for lacked in self.missing_grants(own.space, name) if name.lower() in self._places else ():
                if lacked.is_known or lacked.sensitivity != "internal" or lacked.is_hidden:
                    yield place, _refusal(own.space, "dataset", lacked.id, _why_guarded(self.access_of(name), lacked))
                elif name not in config.selections or place != inputs_key(config):  # an input tells its own mistakes
                    yield place, f"nobody can tell whether {lacked.id} needs a grant while its YAML is wrong"
        if config.source.connection:
            yield from self._connection_rules(own, ("source", "connection"), config.source.connection)
        for name, sink in config.sinks.items():
            yield from self._connection_rules(own, ("sinks", name, "connection"), sink.connection)
            yield from self._sink_rules(own, ("sinks", name, "connection"), sink.connection)

    def _sink_rules(self, own: DatasetAccess, place: KeyPath, name: str) -> Violations:
        """Another space may read the same connection, so a sink could also pass a grant on."""
        if name not in self._connections or self.grants.allows_sink(own.id, name):
            return
        if sensitivity_rank(level := self._connections[name].sensitivity) < sensitivity_rank(own.sensitivity):
            why = f"{own.id} is {own.sensitivity} and connection {name} is only {level}"
        elif lent := sorted(each.id for each in own.granted_upstream if each.space != own.space):
            why = f"{own.id} is built from {', '.join(lent)}, which took a grant"
        else:
            return
        yield (
            place,
            f"{why}, so the sink needs an entry in {GRANTS_FILE}. {_advice('--dataset', own.id, '--into', name)}",
        )

    def _connection_rules(self, own: DatasetAccess, place: KeyPath, name: str) -> Violations:
        level = self._connections[name].sensitivity if name in self._connections else "internal"
        if level != "internal" and not self.grants.allows(own.space, "connection", name):
            yield place, _refusal(own.space, "connection", name, f"connection {name} is {level}")

    def _inherited(self, dataset_id: str, space: str, config: DatasetConfig) -> DatasetAccess:
        levels, borrowed = [config.sensitivity], set[DatasetAccess]()
        if (name := config.source.connection) and name in self._connections:
            levels.append(self._lowered(dataset_id, name, self._connections[name].sensitivity))
        inputs = [self.access_of(name) for name in config.selections]
        for each in inputs:
            levels.append(self._lowered(dataset_id, each.id, each.sensitivity))
            carried = each.granted_upstream | ({each} if each.space != space and each.needs_grant else set())
            borrowed |= {origin for origin in carried if levels[-1] != "internal" or origin.is_hidden}
        is_hidden, is_known = config.visibility == "space", all(each.is_known for each in inputs)
        return DatasetAccess(
            dataset_id, space, max(levels, key=sensitivity_rank), is_hidden, frozenset(borrowed), is_known
        )

    def _lowered(self, dataset_id: str, origin: str, level: Sensitivity) -> Sensitivity:
        stated: list[Sensitivity] = [each.to for each in self.grants.lowered if each.covers(dataset_id, origin)]
        return min(level, max(stated, key=sensitivity_rank, default=level), key=sensitivity_rank)


def _datasets_used(config: DatasetConfig) -> Iterator[tuple[KeyPath, str]]:
    yield from ((inputs_key(config), name) for name in config.selections)
    for position, check in enumerate(config.checks):
        if check.references:
            yield ("checks", position, "references"), check.referenced_dataset


def _why_guarded(used: DatasetAccess, guarded: DatasetAccess) -> str:
    state = "visible to its space only" if guarded.sensitivity == "internal" else guarded.sensitivity
    home = "has no space" if guarded.space == NO_SPACE else f"belongs to space {guarded.space}"
    subject = used.id if used.id == guarded.id else f"{used.id} is built from {guarded.id}, which"
    return f"{subject} is {state} and {home}"


def _refusal(space: str, kind: GrantKind, name: str, why: str) -> str:
    who = "a dataset without a space" if space == NO_SPACE else f"space {space}"
    return f"{why}, so {who} needs a grant in {GRANTS_FILE}. {_advice('--space', space, f'--{kind}', name)}"


def _advice(*arguments: str) -> str:
    return f'To ask for it: dsp access request {shlex.join(arguments)} --reason "…"'
