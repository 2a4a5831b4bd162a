"""The effective sensitivity of each dataset, and the grants that it takes to use it.

The policy reads each file's parsed settings instead of a `DatasetSpec`. A check may reference a dataset that is built
from the checked one, so following specs could go in circles.
"""

import shlex
import threading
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
    """How one dataset is protected, including what it inherits from its inputs and its connection."""

    id: str
    space: str
    sensitivity: Sensitivity
    is_hidden: bool
    """Whether it has `visibility: space`."""
    granted_upstream: frozenset["DatasetAccess"] = frozenset()
    """The upstream datasets whose data reached this one through a grant. Its consumers need those grants too."""
    is_known: bool = True
    """False while its YAML, or that of an input, is invalid."""

    @property
    def is_protected(self) -> bool:
        return self.sensitivity != "internal" or self.is_hidden

    @property
    def needs_grant(self) -> bool:
        """Whether other spaces need a grant to use it. While that is unknown, they do."""
        return self.is_protected or not self.is_known


class AccessPolicy:
    """Decides which space may use which dataset or connection, by grants.yaml and the datasets' own settings."""

    def __init__(
        self,
        grants: GrantsConfig,
        connections: Mapping[str, Connection],
        spaces_by_id: Mapping[str, str],
        config_of: Callable[[str], DatasetConfig | None],
    ) -> None:
        """`config_of` returns None for a dataset that is invalid or does not exist."""
        self.grants = grants
        self._connections = connections
        self._spaces_by_id = spaces_by_id
        self._ids = {dataset_id.lower(): dataset_id for dataset_id in spaces_by_id}
        self._config_of = config_of
        self._cache: dict[str, DatasetAccess] = {}
        self._lock = threading.RLock()  # or another thread would take an unfinished entry for the answer

    def access_of(self, dataset_id: str) -> DatasetAccess:
        lower_id = dataset_id.lower()
        with self._lock:
            if lower_id not in self._cache:
                dataset_id = self._ids.get(lower_id, dataset_id)
                space = self._spaces_by_id.get(dataset_id, NO_SPACE)
                # This entry stays for an invalid dataset. It also ends the recursion if the inputs form a cycle.
                self._cache[lower_id] = DatasetAccess(dataset_id, space, "internal", is_hidden=False, is_known=False)
                if config := self._config_of(lower_id):
                    self._cache[lower_id] = self._inherit(dataset_id, space, config)
            return self._cache[lower_id]

    def missing_grants(self, space: str, dataset_id: str) -> list[DatasetAccess]:
        """The datasets for which the space still needs a grant before it can use this one."""
        access = self.access_of(dataset_id)
        required = [access] if access.needs_grant else []
        required += sorted(access.granted_upstream, key=lambda upstream: upstream.id)
        return [dataset for dataset in required if not self._owns_or_has_grant(space, dataset)]

    def is_visible(self, space: str, dataset_id: str) -> bool:
        """Whether the space can find the dataset in the catalog."""
        access = self.access_of(dataset_id)
        return not access.is_hidden or self._owns_or_has_grant(space, access)

    def may_use_connection(self, dataset_id: str, connection: str) -> bool:
        """Whether the dataset has both the grant and the sensitivity that it would have if it named this connection."""
        access = self.access_of(dataset_id)
        level = self._connections[connection].sensitivity
        if level == "internal":
            return True
        required_level = self._lowered(access.id, connection, level)
        is_sensitive_enough = sensitivity_rank(access.sensitivity) >= sensitivity_rank(required_level)
        return is_sensitive_enough and self.grants.allows(access.space, "connection", connection)

    def validate(self, dataset_id: str, config: DatasetConfig) -> Violations:
        """The dataset needs a grant for each protected dataset and connection that it reads or writes."""
        access = self.access_of(dataset_id)
        yield from self._validate_datasets_used(access, config)
        if config.source.connection:
            yield from self._validate_connection(access, ("source", "connection"), config.source.connection)
        for name, sink in config.sinks.items():
            yield from self._validate_connection(access, ("sinks", name, "connection"), sink.connection)
            yield from self._validate_sink(access, ("sinks", name, "connection"), sink.connection)

    def _validate_datasets_used(self, access: DatasetAccess, config: DatasetConfig) -> Violations:
        for path, name in _datasets_used(config):
            if name.lower() not in self._ids:
                continue
            is_input = path == inputs_key(config)
            for missing in self.missing_grants(access.space, name):
                if missing.is_protected or missing.is_known:
                    reason = _why_protected(self.access_of(name), missing)
                    yield path, _needs_grant_message(access.space, "dataset", missing.id, reason)
                elif not is_input:  # an invalid input reports its own mistakes
                    yield path, f"nobody can tell whether {missing.id} needs a grant while its YAML is wrong"

    def _validate_connection(self, access: DatasetAccess, path: KeyPath, name: str) -> Violations:
        level = self._connections[name].sensitivity if name in self._connections else "internal"
        if level != "internal" and not self.grants.allows(access.space, "connection", name):
            yield path, _needs_grant_message(access.space, "connection", name, f"connection {name} is {level}")

    def _validate_sink(self, access: DatasetAccess, path: KeyPath, connection: str) -> Violations:
        """Another space may read the sink's connection, so a sink could leak sensitive or granted data."""
        if connection not in self._connections or self.grants.allows_sink(access.id, connection):
            return
        level = self._connections[connection].sensitivity
        granted_ids = sorted(upstream.id for upstream in access.granted_upstream if upstream.space != access.space)
        if sensitivity_rank(level) < sensitivity_rank(access.sensitivity):
            reason = f"{access.id} is {access.sensitivity} and connection {connection} is only {level}"
        elif granted_ids:
            reason = f"{access.id} is built from {', '.join(granted_ids)}, which took a grant"
        else:
            return
        advice = _request_advice("--dataset", access.id, "--into", connection)
        yield path, f"{reason}, so the sink needs an entry in {GRANTS_FILE}. {advice}"

    def _owns_or_has_grant(self, space: str, dataset: DatasetAccess) -> bool:
        return dataset.space == space or self.grants.allows(space, "dataset", dataset.id)

    def _inherit(self, dataset_id: str, space: str, config: DatasetConfig) -> DatasetAccess:
        """A dataset is as sensitive as the most sensitive of its own setting, its connection and its inputs."""
        levels = [config.sensitivity]
        connection = config.source.connection
        if connection and connection in self._connections:
            levels.append(self._lowered(dataset_id, connection, self._connections[connection].sensitivity))
        inputs = [self.access_of(name) for name in config.selections]
        granted_upstream = set[DatasetAccess]()
        for input_access in inputs:
            level = self._lowered(dataset_id, input_access.id, input_access.sensitivity)
            levels.append(level)
            granted = set(input_access.granted_upstream)
            if input_access.space != space and input_access.needs_grant:
                granted.add(input_access)
            # Lowering an input to internal ends the need for its grants, except for those of hidden datasets.
            granted_upstream |= {upstream for upstream in granted if level != "internal" or upstream.is_hidden}
        return DatasetAccess(
            dataset_id,
            space,
            sensitivity=max(levels, key=sensitivity_rank),
            is_hidden=config.visibility == "space",
            granted_upstream=frozenset(granted_upstream),
            is_known=all(input_access.is_known for input_access in inputs),
        )

    def _lowered(self, dataset_id: str, origin: str, level: Sensitivity) -> Sensitivity:
        """The level that the dataset inherits from an input or connection. Of several overrides, the highest wins."""
        overrides: list[Sensitivity] = [entry.to for entry in self.grants.lowered if entry.covers(dataset_id, origin)]
        return min(level, max(overrides, key=sensitivity_rank, default=level), key=sensitivity_rank)


def _datasets_used(config: DatasetConfig) -> Iterator[tuple[KeyPath, str]]:
    """The inputs and the datasets that checks reference, each with the key that names it."""
    for name in config.selections:
        yield inputs_key(config), name
    for position, check in enumerate(config.checks):
        if check.references:
            yield ("checks", position, "references"), check.referenced_dataset


def _why_protected(used: DatasetAccess, protected: DatasetAccess) -> str:
    protection = "visible to its space only" if protected.sensitivity == "internal" else protected.sensitivity
    ownership = "has no space" if protected.space == NO_SPACE else f"belongs to space {protected.space}"
    subject = used.id if used.id == protected.id else f"{used.id} is built from {protected.id}, which"
    return f"{subject} is {protection} and {ownership}"


def _needs_grant_message(space: str, kind: GrantKind, name: str, reason: str) -> str:
    requester = "a dataset without a space" if space == NO_SPACE else f"space {space}"
    advice = _request_advice("--space", space, f"--{kind}", name)
    return f"{reason}, so {requester} needs a grant in {GRANTS_FILE}. {advice}"


def _request_advice(*arguments: str) -> str:
    return f'To ask for it: dsp access request {shlex.join(arguments)} --reason "…"'
