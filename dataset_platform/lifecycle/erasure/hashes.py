"""The matches of an erasure as salted hashes, by which a later run finishes it without the condition.

A condition tests each row by its own values. So on the data that existed at the time, it is equivalent to the list of
the value combinations that satisfied it.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

import polars as pl
from pydantic import BaseModel

from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.lifecycle.erasure.matcher import ErasureScope, MatchedRows, RowMatcher, matcher_from_test
from dataset_platform.lifecycle.erasure.text_search import TextSearch, TextVerdict, WordSet
from dataset_platform.loading.blocklist.hashing import SaltedHasher
from dataset_platform.schema.columns import Columns
from dataset_platform.store.ledger.ledger import Ledger


class ErasureHashes(BaseModel):
    """Stored beside the erasure's record. Every set of strings in it holds hashes."""

    salt: str
    columns: list[str] = []
    """The columns of the condition."""
    needs_one_column: bool = False
    """See `RowMatcher.needs_one_column`."""
    values: set[str] = set()
    """The value combinations that satisfied the condition."""
    key: list[str] = []
    """The key columns."""
    keys: set[str] = set()
    """The keys of the matching rows."""
    mentions: set[str] = set()
    """The quarantined rows and the ignored cells that contained the condition's values as words."""
    evidence: dict[TextVerdict, set[str]] = {}
    """The lines and cells that decided a text search."""
    is_text_conclusive: bool = False
    """See `TextSearch.is_conclusive`."""
    files: set[str] = set()
    """The names and the SHA-256 digests of the files that were in the dropzone."""
    batches: set[int] = set()
    """The batches that had matching rows in the table."""
    next_batch: int = 0
    """Batches from this number on were loaded after the erasure."""
    has_rows_without_key: bool = False
    """Whether some rows matched by the condition alone."""
    has_other_versions: bool = False
    """Whether some rows matched by their key alone."""

    def add_matches(self, matched: MatchedRows) -> None:
        """For rows of the dataset where the erasure started. Those of a downstream dataset go to `add_values`."""
        self.add_values(matched)
        self.has_rows_without_key |= matched.has_rows_without_key
        self.has_other_versions |= matched.has_other_versions

    def add_values(self, matched: MatchedRows) -> None:
        self.values.update(self._hasher.row_hashes(matched.values.select(self.columns).unique()))

    def add_keys(self, keys: pl.DataFrame) -> None:
        self.key = keys.columns
        self.keys.update(self._hasher.row_hashes(keys))

    def add_texts(self, text_search: TextSearch) -> None:
        """Adds the texts that the search has found so far."""
        self.is_text_conclusive = text_search.is_conclusive
        self.mentions.update(self.hash_texts(text_search.mentions))
        for verdict, texts in text_search.evidence.items():
            self.evidence.setdefault(verdict, set()).update(self.hash_texts(texts))

    def add_files(self, names_and_digests: Iterable[str]) -> None:
        self.files.update(self.hash_texts(names_and_digests))

    def hash_texts(self, texts: Iterable[str] | pl.Series) -> pl.Series:
        series = texts if isinstance(texts, pl.Series) else pl.Series(list(texts), dtype=pl.String)
        return self._hasher.row_hashes(series.to_frame("text"))

    def with_known_keys(self, matcher: RowMatcher) -> RowMatcher:
        """The matcher, extended to the keys that earlier runs found."""
        if not self.keys or matcher.config.key != self.key:
            return matcher
        keys = _as_lookup(self.keys)
        return replace(matcher, is_known_key=lambda rows: self._hasher.row_hashes(rows).is_in(keys))

    def matcher(self, config: DatasetConfig, columns: Columns, ledger: Ledger) -> RowMatcher:
        """A matcher that finds what the condition found, and nothing that has been delivered since."""
        values = _as_lookup(self.values)

        def test(rows: pl.DataFrame) -> pl.Series:
            return self._hasher.row_hashes(rows.select(self.columns)).is_in(values)

        return replace(
            matcher_from_test(config, columns, self.columns, test),
            text_search=_HashedTextSearch(self),
            scope=self._scope(ledger),
            needs_one_column=self.needs_one_column,
        )

    def _scope(self, ledger: Ledger) -> ErasureScope:
        """A file that was waiting at the erasure is in scope, even if it has been loaded since."""
        later = ledger.entries().filter(pl.col("batch") >= self.next_batch).select("batch", "name", "sha256").collect()
        has_known_name = self.hash_texts(later["name"]).is_in(self.files)
        has_known_digest = self.hash_texts(later["sha256"]).is_in(self.files)
        batches_in_scope = set(later["batch"].filter(has_known_name | has_known_digest))
        return ErasureScope(
            later_batches=frozenset(range(self.next_batch, ledger.state.next_batch)) - batches_in_scope,
            has_file=lambda name, sha256: not self.files.isdisjoint(self.hash_texts([name, sha256])),
        )

    @cached_property
    def _hasher(self) -> SaltedHasher:
        return SaltedHasher(self.salt)


class _HashedTextSearch(TextSearch):
    """Recognizes exactly the texts that the first search found."""

    is_hashed = True

    def __init__(self, hashes: ErasureHashes) -> None:
        super().__init__()
        self._hashes = hashes
        self.is_empty = False
        self.is_conclusive = hashes.is_text_conclusive

    def _has_word_set(self, texts: pl.Series, word_sets: list[WordSet]) -> pl.Series:
        return self._hashes.hash_texts(texts).is_in(_as_lookup(self._hashes.mentions))

    def verdict(self, chunks: Iterable[pl.Series]) -> TextVerdict:
        evidence = {verdict: _as_lookup(hashes) for verdict, hashes in self._hashes.evidence.items() if hashes}
        verdicts: set[TextVerdict] = set()
        if evidence:
            for texts in chunks:
                hashes = self._hashes.hash_texts(texts.unique())
                verdicts |= {verdict for verdict, known in evidence.items() if hashes.is_in(known).any()}
                if TextVerdict.FOUND in verdicts:
                    break
        return self._overall_verdict(verdicts)


def _as_lookup(hashes: set[str]) -> pl.Series:
    """The hashes in the form that `is_in` takes."""
    return pl.Series(list(hashes), dtype=pl.String).implode()
