"""Tells whether a batch was loaded under the settings of this load."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.store.ledger.ledger import LedgerEntry


@dataclass(frozen=True)
class SettingsFingerprint:
    config: DatasetConfig
    mapped: Mapping[str, str]

    @cached_property
    def digest(self) -> str:
        return self._digest(self.config.fingerprint)

    def matches(self, entry: LedgerEntry) -> bool:
        if entry.config == self.digest:
            return True
        # Earlier releases counted tags as settings. An entry has the columns as they were declared then.
        then = self.config.model_copy(update={"columns": DatasetConfig.model_validate_json(entry.settings).columns})
        return then.fingerprint == self.config.fingerprint and entry.config == self._digest(then.fingerprint_with_tags)

    def _digest(self, fingerprint: str) -> str:
        return hashlib.sha256(f"{fingerprint} {sorted(self.mapped.items())}".encode()).hexdigest()[:16]
