"""What an erasure's search found, as salted hashes, so that a later run can go on without the condition.

A condition judges each row by its own values. So on the data that existed at the time, it is equivalent to the list
of the combinations of values that satisfied it.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

import polars as pl
from pydantic import BaseModel

from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.lifecycle.erasure.matcher import ErasureScope, MatchedRows, RowMatcher, matcher_by_test
from dataset_platform.lifecycle.erasure.text_search import TextSearch, TextVerdict
from dataset_platform.loading.blocklist.hashing import SaltedHasher
from dataset_platform.schema.columns import Columns
from dataset_platform.store.ledger.ledger import Ledger


class ErasureHashes(BaseModel):
    salt: str
    columns: list[str] = []
    """The condition's."""
    needs_one_column: bool = False
    values: set[str] = set()
    """The combinations of values that satisfied the condition."""
    key: list[str] = []
    keys: set[str] = set()
    mentions: set[str] = set()
    """Quarantined rows that had the condition's values as words."""
    evidence: dict[TextVerdict, set[str]] = {}
    """The lines and cells that decided a search of text."""
    is_text_conclusive: bool = False
    files: set[str] = set()
    """The names and the hashes of the files that were in the dropzone without having been loaded."""
    batches: set[int] = set()
    """Those that had matching rows in the table."""
    next_batch: int = 0
    has_rows_without_key: bool = False
    has_other_versions: bool = False

    def observe(self, matched: MatchedRows) -> None:
        """For rows of the dataset itself. Those of a derived dataset go to `add_values`."""
        self.add_values(matched)
        self.has_rows_without_key |= matched.has_rows_without_key
        self.has_other_versions |= matched.has_other_versions

    def add_values(self, matched: MatchedRows) -> None:
        self.values.update(self.of_rows(matched.values.select(self.columns).unique()))

    def add_keys(self, keys: pl.DataFrame) -> None:
        self.key = keys.columns
        self.keys.update(self.of_rows(keys))

    def add_texts(self, text: TextSearch) -> None:
        self.is_text_conclusive = text.is_conclusive
        self.mentions.update(self.of_texts(text.mentions))
        for verdict, texts in text.evidence.items():
            self.evidence.setdefault(verdict, set()).update(self.of_texts(texts))

    def of_rows(self, rows: pl.DataFrame) -> pl.Series:
        return self._hasher.row_hashes(rows)

    def of_texts(self, texts: Iterable[str] | pl.Series) -> pl.Series:
        series = texts if isinstance(texts, pl.Series) else pl.Series(list(texts), dtype=pl.String)
        return self.of_rows(series.to_frame("text"))

    def with_known_keys(self, matcher: RowMatcher) -> RowMatcher:
        if not self.keys or matcher.config.key != self.key:
            return matcher
        keys = _lookup(self.keys)
        return replace(matcher, is_known_key=lambda rows: self.of_rows(rows).is_in(keys))

    def matcher(self, config: DatasetConfig, columns: Columns, ledger: Ledger) -> RowMatcher:
        """Finds what the condition found, and nothing that has been delivered since."""
        values = _lookup(self.values)
        matcher = matcher_by_test(
            config, columns, self.columns, lambda rows: self.of_rows(rows.select(self.columns)).is_in(values)
        )
        later = ledger.entries().filter(pl.col("batch") >= self.next_batch).select("batch", "name", "sha256").collect()
        was_waiting = self.of_texts(later["name"]).is_in(self.files) | self.of_texts(later["sha256"]).is_in(self.files)
        scope = ErasureScope(
            frozenset(range(self.next_batch, ledger.state.next_batch)) - set(later["batch"].filter(was_waiting)),
            lambda name, sha256: not self.files.isdisjoint(self.of_texts([name, sha256])),
        )
        return replace(
            matcher, text_search=_HashedTextSearch(self), scope=scope, needs_one_column=self.needs_one_column
        )

    @cached_property
    def _hasher(self) -> SaltedHasher:
        return SaltedHasher(self.salt)


class _HashedTextSearch(TextSearch):
    """Recognises the very texts that the first search found."""

    is_hashed = True

    def __init__(self, hashes: ErasureHashes) -> None:
        super().__init__()
        self._hashes = hashes
        self.is_empty = False
        self.is_conclusive = hashes.is_text_conclusive

    def matching_rows(self, texts: pl.Series) -> pl.Series:
        return self._hashes.of_texts(texts).is_in(_lookup(self._hashes.mentions))

    def verdict(self, chunks: Iterable[pl.Series]) -> TextVerdict:
        known = {verdict: _lookup(hashes) for verdict, hashes in self._hashes.evidence.items() if hashes}
        verdicts = set()
        for texts in chunks if known else ():
            hashes = self._hashes.of_texts(texts.unique())
            verdicts |= {verdict for verdict in known if hashes.is_in(known[verdict]).any()}
            if TextVerdict.FOUND in verdicts:
                return TextVerdict.FOUND
        return TextVerdict.UNSURE if verdicts or not self.is_conclusive else TextVerdict.ABSENT


def _lookup(hashes: set[str]) -> pl.Series:
    return pl.Series(list(hashes), dtype=pl.String).implode()
