"""Looks for an erasure's values as words, in places where its condition cannot be evaluated on columns."""

import html
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum
from itertools import product

import polars as pl

MIN_DISTINCTIVE_LENGTH = 6
"""A shorter value, such as DE, proves nothing about the text that has it."""
MAX_ALTERNATIVES = 10_000
QUOTED = r"'((?:[^']|'')*)'"

Alternatives = Sequence[tuple[str, ...]]
"""A matching row has all the words of one of these. An empty one stands for rows that no word gives away."""


class TextVerdict(Enum):
    FOUND = "found"
    UNSURE = "unsure"
    ABSENT = "absent"


class TextSearch:
    """It remembers the texts that decided its answers, so that they can be stored as hashes."""

    is_hashed = False

    def __init__(self, alternatives: Alternatives = (), words: Iterable[str] = ()) -> None:
        self._alternatives = [tuple(word.lower() for word in each) for each in alternatives]
        self._words = {word for each in self._alternatives for word in each}
        self._other_words = {word.lower() for word in words}
        self.is_empty = not self._alternatives
        self.is_conclusive = all(self._alternatives)
        """Whether text without the words is known not to hold a matching row."""
        self.mentions: set[str] = set()
        self.evidence: dict[TextVerdict, set[str]] = {TextVerdict.FOUND: set(), TextVerdict.UNSURE: set()}

    def matching_rows(self, texts: pl.Series) -> pl.Series:
        """Which texts may be matching rows: those with all the words of an alternative.

        If some matching rows have no word that gives them away, any value of the condition is enough.
        """
        alternatives = [words for words in self._alternatives if words]
        if not self.is_conclusive:
            alternatives += [(word,) for word in self._other_words]
        hits = _texts_by_word([texts], {word for words in alternatives for word in words})
        mentioning: set[str] = set()
        for words in alternatives:
            mentioning |= set.intersection(*(hits.get(word, set()) for word in words))
        found_rows = texts.is_in(pl.Series(list(mentioning), dtype=pl.String).implode()).fill_null(False)
        self.mentions |= mentioning
        return found_rows

    def verdict(self, chunks: Iterable[pl.Series]) -> TextVerdict:
        """On all the texts of one file or table together."""
        hits = _texts_by_word(chunks, self._words)
        verdicts = set()
        for words in self._alternatives:
            if not words or not all(word in hits for word in words):
                continue
            distinctive = [word for word in words if len(word) >= MIN_DISTINCTIVE_LENGTH]
            verdict = TextVerdict.FOUND if distinctive else TextVerdict.UNSURE
            self.evidence[verdict] |= min((hits[word] for word in distinctive or words), key=len)
            verdicts.add(verdict)
        if TextVerdict.FOUND in verdicts:
            return TextVerdict.FOUND
        return TextVerdict.UNSURE if verdicts or not self.is_conclusive else TextVerdict.ABSENT


def _texts_by_word(chunks: Iterable[pl.Series], words: set[str]) -> dict[str, set[str]]:
    hits: dict[str, set[str]] = {}
    if not words:
        return hits
    word_of = {spelling: word for word in words for spelling in _spellings(word)}
    for texts in chunks:
        for spelling, candidates in _containing(texts, list(word_of)):
            word = word_of[spelling]
            if found := set(candidates.filter(candidates.str.contains(whole_words([word])))):
                hits.setdefault(word, set()).update(found)
    return hits


def _containing(texts: pl.Series, parts: list[str]) -> Iterator[tuple[str, pl.Series]]:
    """Each lower-case part that occurs, with the texts that have it. One pass serves any number of parts."""
    lower = pl.col("text").str.to_lowercase()
    rows = texts.to_frame("text").filter(lower.str.contains_any(parts)).unique()
    pairs = rows.with_columns(part=lower.str.extract_many(parts, overlapping=True)).explode("part")
    for (part,), group in pairs.group_by("part"):
        yield part, group["text"]


def whole_words(words: Iterable[str]) -> str:
    """A regular expression. It finds jo@example.com neither in mojo@example.com nor in jo@example.com.au."""
    choices = "|".join(pl.escape_regex(spelling) for word in words for spelling in _spellings(word))
    return rf"(?i)(?:^|[^\w.@+-])(?:{choices})(?:$|[^\w.@-]|\.(?:$|\W))"


def _spellings(word: str) -> set[str]:
    """As it is, and as JSON and XML escape it."""
    return {word, json.dumps(word)[1:-1], html.escape(word, quote=False), html.escape(word).replace("#x27", "apos")}


def required_words(sql: str, reformatted: set[str]) -> Alternatives:
    """`reformatted` are the columns whose values a file may spell differently, such as dates."""
    import sqlglot
    from sqlglot import exp

    plain = (exp.Literal, exp.Column, exp.Identifier, exp.Paren, exp.Lower, exp.Upper, exp.Trim)

    def walk(node: exp.Expr) -> list[tuple[str, ...]]:
        node = node.unnest()
        if isinstance(node, exp.Or):
            return [each for operand in node.flatten() for each in walk(operand)]
        if isinstance(node, exp.And):
            combined: list[tuple[str, ...]] = [()]
            for alternatives in map(walk, node.flatten()):
                if len(combined) * len(alternatives) <= MAX_ALTERNATIVES or combined == [()]:
                    combined = [left + right for left, right in product(combined, alternatives)]
            return combined
        if not isinstance(node, exp.EQ | exp.In | exp.Like | exp.ILike) or node.args.get("negate"):
            return [()]
        operands = list(node.iter_expressions())
        values = [operand.name for operand in operands if isinstance(operand, exp.Literal)]
        if isinstance(node, exp.Like | exp.ILike):
            values = [value.strip("%") for value in values]
        is_literal = (
            isinstance(node, exp.EQ | exp.In)
            and all(values)
            and len(values) == len(operands) - 1
            and all(isinstance(part, plain) for operand in operands for part in operand.walk())
            and not any(column.name in reformatted for column in node.find_all(exp.Column))
        )
        found: list[tuple[str, ...]] = [(value,) for value in values if value]
        return found if is_literal and found else [*found, ()]

    try:
        return walk(sqlglot.parse_one(sql))
    except (sqlglot.errors.SqlglotError, RecursionError):
        return [()]


def words_of(sql: str) -> list[str]:
    """Every text and whole number in a condition."""
    texts = [text.replace("''", "'").strip("%") for text in re.findall(QUOTED, sql)]
    numbers = re.findall(r"(?<![\w.])\d+", re.sub(QUOTED, "", sql))
    return [word for word in (*texts, *numbers) if word]
