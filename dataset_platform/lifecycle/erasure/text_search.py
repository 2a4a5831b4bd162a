"""Searches for an erasure's values as whole words, in places where its condition cannot be evaluated on columns."""

import html
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum
from itertools import product

import polars as pl
import sqlglot
from sqlglot import exp

from dataset_platform.loading.blocklist.hashing import MIN_WORD_LENGTH

MAX_WORD_SETS = 10_000
STRING_LITERAL = r"'((?:[^']|'')*)'"
_VALUE_PRESERVING_NODES = (exp.Literal, exp.Column, exp.Identifier, exp.Paren, exp.Lower, exp.Upper, exp.Trim)

WordSet = tuple[str, ...]
"""Words that occur together in a matching row. An empty set stands for matching rows that contain no known word."""


class TextVerdict(Enum):
    """Whether a text holds the person."""

    FOUND = "found"
    UNSURE = "unsure"
    """All text was searched, but the condition's values cannot decide."""
    UNSEARCHABLE = "unsearchable"
    """A part of a file could not be read."""
    ABSENT = "absent"


class TextSearch:
    """Every matching row contains all words of one of the `word_sets`. `literals` are all values of the condition.

    The search remembers the texts that decided its answers, so that they can be stored as hashes.
    """

    is_hashed = False
    """Whether it knows only the hashes of texts that an earlier search found."""

    def __init__(self, word_sets: Sequence[WordSet] = (), literals: Iterable[str] = ()) -> None:
        self._word_sets = [tuple(word.lower() for word in words) for words in word_sets]
        self._literals = {literal.lower() for literal in literals}
        self.is_empty = not self._word_sets
        self.is_conclusive = all(self._word_sets)
        """Whether a text without the words is sure to hold no matching row."""
        self.mentions: set[str] = set()
        """The texts that `matching_rows` and `proven_rows` have found."""
        self.evidence: dict[TextVerdict, set[str]] = {TextVerdict.FOUND: set(), TextVerdict.UNSURE: set()}
        """The texts that have decided a `verdict`."""

    def matching_rows(self, texts: pl.Series) -> pl.Series:
        """Which texts, each an unparsed row, may match. If the search is not conclusive, any literal is enough."""
        word_sets = [words for words in self._word_sets if words]
        if not self.is_conclusive:
            word_sets += [(literal,) for literal in self._literals]
        return self._has_word_set(texts, word_sets)

    def proven_rows(self, texts: pl.Series) -> pl.Series:
        """Which texts, each a part of a row, hold the person. As for `verdict`, a short word is no proof."""
        word_sets = [words for words in self._word_sets if any(len(word) >= MIN_WORD_LENGTH for word in words)]
        return self._has_word_set(texts, word_sets)

    @property
    def long_words(self) -> set[str]:
        """Neither `proven_rows` nor `verdict` finds the person in a text that has none of these."""
        return {word for words in self._word_sets for word in words if len(word) >= MIN_WORD_LENGTH}

    def may_prove(self, texts: pl.Series) -> pl.Series:
        """Which texts contain one of the `long_words`, even inside another word."""
        forms = [form for word in self.long_words for form in _escaped_forms(word)]
        if not forms:
            return pl.repeat(False, len(texts), eager=True)
        return texts.str.to_lowercase().str.contains_any(forms).fill_null(False)

    def _has_word_set(self, texts: pl.Series, word_sets: list[WordSet]) -> pl.Series:
        texts_by_word = _texts_by_word([texts], word_sets)
        matching_texts: set[str] = set()
        for words in word_sets:
            matching_texts |= set.intersection(*(texts_by_word.get(word, set()) for word in words))
        self.mentions |= matching_texts
        return texts.is_in(pl.Series(list(matching_texts), dtype=pl.String).implode()).fill_null(False)

    def verdict(self, chunks: Iterable[pl.Series]) -> TextVerdict:
        """The verdict on all texts of one file or table together. A short word, such as DE, is no proof."""
        texts_by_word = _texts_by_word(chunks, self._word_sets)
        verdicts = set()
        for words in self._word_sets:
            if not words or not all(word in texts_by_word for word in words):
                continue
            long_words = [word for word in words if len(word) >= MIN_WORD_LENGTH]
            verdict = TextVerdict.FOUND if long_words else TextVerdict.UNSURE
            rarest_word_texts = min((texts_by_word[word] for word in long_words or words), key=len)
            self.evidence[verdict] |= rarest_word_texts
            verdicts.add(verdict)
        return self._overall_verdict(verdicts)

    def _overall_verdict(self, verdicts: set[TextVerdict]) -> TextVerdict:
        if TextVerdict.FOUND in verdicts:
            return TextVerdict.FOUND
        return TextVerdict.UNSURE if verdicts or not self.is_conclusive else TextVerdict.ABSENT


def whole_word_pattern(words: Iterable[str]) -> str:
    """A regular expression. It finds jo@example.com neither in mojo@example.com nor in jo@example.com.au."""
    choices = "|".join(pl.escape_regex(escaped) for word in words for escaped in _escaped_forms(word))
    return rf"(?i)(?:^|[^\w.@+-])(?:{choices})(?:$|[^\w.@-]|\.(?:$|\W))"


def required_words(sql: str, reformatted_columns: set[str]) -> list[WordSet]:
    """The word sets of a SQL condition. `reformatted_columns` are those that a file may spell otherwise, like dates.

    For example, `a = 'x' and b in ('y', 'z')` gives ("x", "y") and ("x", "z"), and `n > 5` gives the empty set.
    """
    try:
        return _word_sets(sqlglot.parse_one(sql), reformatted_columns)
    except (sqlglot.errors.SqlglotError, RecursionError):
        return [()]


def literals_in(sql: str) -> list[str]:
    """Every string and whole number in a condition."""
    strings = [text.replace("''", "'").strip("%") for text in re.findall(STRING_LITERAL, sql)]
    numbers = re.findall(r"(?<![\w.])\d+", re.sub(STRING_LITERAL, "", sql))
    return [literal for literal in (*strings, *numbers) if literal]


def _word_sets(node: exp.Expr, reformatted_columns: set[str]) -> list[WordSet]:
    node = node.unnest()
    if isinstance(node, exp.Or):
        return [words for operand in node.flatten() for words in _word_sets(operand, reformatted_columns)]
    if isinstance(node, exp.And):
        combined: list[WordSet] = [()]
        for operand in node.flatten():
            word_sets = _word_sets(operand, reformatted_columns)
            # Leaving an operand out is safe: it only makes more texts match.
            if combined == [()] or len(combined) * len(word_sets) <= MAX_WORD_SETS:
                combined = [left + right for left, right in product(combined, word_sets)]
        return combined
    if isinstance(node, exp.EQ | exp.In | exp.Like | exp.ILike) and not node.args.get("negate"):
        return _comparison_word_sets(node, reformatted_columns)
    return [()]


def _comparison_word_sets(node: exp.Expr, reformatted_columns: set[str]) -> list[WordSet]:
    """One set per literal, and also the empty set unless a matching row must contain a literal as it is."""
    operands = list(node.iter_expressions())
    values = [operand.name for operand in operands if isinstance(operand, exp.Literal)]
    is_pattern = isinstance(node, exp.Like | exp.ILike)
    if is_pattern:
        values = [value.strip("%") for value in values]
    is_verbatim = (
        not is_pattern
        and all(values)
        and len(values) == len(operands) - 1
        and all(isinstance(part, _VALUE_PRESERVING_NODES) for operand in operands for part in operand.walk())
        and not any(column.name in reformatted_columns for column in node.find_all(exp.Column))
    )
    word_sets: list[WordSet] = [(value,) for value in values if value]
    return word_sets if is_verbatim and word_sets else [*word_sets, ()]


def _texts_by_word(chunks: Iterable[pl.Series], word_sets: Iterable[WordSet]) -> dict[str, set[str]]:
    """For each word that occurs as a whole word, the texts that contain it."""
    word_by_form = {form: word for words in word_sets for word in words for form in _escaped_forms(word)}
    texts_by_word: dict[str, set[str]] = {}
    if not word_by_form:
        return texts_by_word
    for texts in chunks:
        for form, candidates in _texts_containing(texts, list(word_by_form)):
            word = word_by_form[form]
            if matching := set(candidates.filter(candidates.str.contains(whole_word_pattern([word])))):
                texts_by_word.setdefault(word, set()).update(matching)
    return texts_by_word


def _texts_containing(texts: pl.Series, substrings: list[str]) -> Iterator[tuple[str, pl.Series]]:
    """Each lower-case substring that occurs, with the texts that have it. One pass serves any number of substrings."""
    lower_text = pl.col("text").str.to_lowercase()
    candidates = texts.filter(texts.str.to_lowercase().str.contains_any(substrings))
    if candidates.is_empty():
        return
    rows = candidates.to_frame("text").unique()
    pairs = rows.with_columns(substring=lower_text.str.extract_many(substrings, overlapping=True)).explode("substring")
    for (substring,), group in pairs.group_by("substring"):
        yield substring, group["text"]


def _escaped_forms(word: str) -> set[str]:
    """The word as it is, and as JSON and XML escape it."""
    return {word, json.dumps(word)[1:-1], html.escape(word, quote=False), html.escape(word).replace("#x27", "apos")}
