"""Refuses a key value that would merge different people into one record.

A placeholder that no list knows still shows in the data: its rows describe far more people than the rows of the key's
other values do. If most values describe many people, as a company's name does, the key is meant to group them.

The check builds two temporary tables from the view `dated`. `repeated` has the key values that occur more than once,
and `people` estimates how many people each of them stands for. Two kinds of value get lower thresholds:

- A *suspicious* value is often a placeholder but may be real, such as 0 or NA.
- A *malformed* value lacks the digit or the @ that the key's other values have.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from dataset_platform.config.models.combine import CombineSource
from dataset_platform.db.duckdb_sandbox import DuckDbConnection, quote_identifier, quote_literal
from dataset_platform.errors import SourceError
from dataset_platform.sources.derived.combine.placeholders import (
    CONTACT_TAGS,
    SUSPICIOUS_PATTERN,
    has_only_real_keys,
    normalize_values,
)
from dataset_platform.sources.derived.combine.staging import INPUT
from dataset_platform.text import quoted

# How many times more people than is typical for its key a value must merge to be refused.
SUSPICIOUS_FACTOR = 2
CONTACT_FACTOR = 3
NAMES_FACTOR = 6
ROWS_FACTOR = 10
MIN_DISTINCT_VALUES = 10
"""Without a column of names, it takes this many values to tell what is typical for a key."""
MAX_OUTLIERS = 3
"""If more values than this merge many people, that is typical for the key, unless it is an email or a phone."""

_WORDS_OF_NAME = r"list_distinct(regexp_extract_all(name, '\p{L}{3,}'))"
_WORDS_OF_ALL_NAMES = f"flatten(list_transform(list(DISTINCT _name), lambda name: {_WORDS_OF_NAME}))"
_COUNT_UNRELATED_NAMES = f"""least(
    count(DISTINCT _name[:2]),
    count(DISTINCT split_part(_name, ' ', -1)),
    count(DISTINCT _name) + 1 - list_max(map_values(list_histogram({_WORDS_OF_ALL_NAMES})))
)"""
"""Names that start alike, end alike or share a word count as one: Jo Doe, Joanne Doe, and Doe, J."""


@dataclass(frozen=True)
class SharedKeyCheck:
    """The check of one key."""

    database: DuckDbConnection
    source: CombineSource
    key_values: Mapping[str, str]
    """The key's columns, each with the SQL of the value by which it matches."""
    text_values: Mapping[str, str]
    """The same for the other text columns."""
    tags: Mapping[str, set[str]]

    def run(self) -> None:
        """Raise SourceError for the most frequent value that seems to merge different people."""
        if any(has_only_real_keys(self.source, name) for name in self.key_values):
            return
        self._create_repeated_table()
        could_be_refused = f"_max_per_input >= {CONTACT_FACTOR} OR _is_suspicious OR _lacks_digit"
        if not self.database.sql(f"SELECT 1 FROM repeated WHERE {could_be_refused} LIMIT 1").fetchall():
            return
        distinct_count, lacking_digit_count = self._count_distinct_values()
        self._create_people_table(distinct_count, lacking_digit_count)
        refused = self.database.sql(f"""
            SELECT _value, _rows, count(*) OVER () FROM people WHERE {self._refusal_condition(distinct_count)}
            ORDER BY _rows DESC, _value LIMIT 1
        """).fetchall()
        if refused:
            raise self._error(*refused[0])

    @property
    def _key_columns(self) -> str:
        return ", ".join(map(quote_identifier, self.key_values))

    @property
    def _key_as_text(self) -> str:
        return f"concat_ws(', ', {self._key_columns})"

    @property
    def _lacks_digit(self) -> str:
        """The SQL condition that the key has neither a digit nor an @."""
        return f"NOT regexp_matches({self._key_as_text}, '[0-9@]')"

    @property
    def _is_contact(self) -> bool:
        """Whether the key is one email or phone column."""
        return len(self.key_values) == 1 and any(self.tags[name] & CONTACT_TAGS for name in self.key_values)

    def _rows_with_key(self, *extra_columns: str) -> str:
        """A subquery for the rows whose key has no null."""
        key = [f"{value} AS {quote_identifier(name)}" for name, value in self.key_values.items()]
        is_complete = " AND ".join(f"{value} IS NOT NULL" for value in self.key_values.values())
        return f"(SELECT {', '.join([*key, INPUT, *extra_columns])} FROM dated WHERE {is_complete})"

    def _create_repeated_table(self) -> None:
        """Repeats count within one input, because matching a value across inputs is what combine is for."""
        texts = {name: f"lower(trim({quote_identifier(name)}::VARCHAR))" for name in self.key_values}
        pattern = quote_literal(SUSPICIOUS_PATTERN)
        looks_suspicious = " OR ".join(f"regexp_matches({text}, {pattern})" for text in texts.values())
        is_real_key = " OR ".join(
            f"{text} = {quote_literal(value)}"
            for name, text in texts.items()
            for value in normalize_values(self.source.real_keys.get(name))
        )
        may_merge_people = "true" if self._is_contact else "_max_per_input > 1"
        rows_per_input = ", ".join(
            f"count(*) FILTER ({INPUT} = {number})" for number in range(len(self.source.datasets))
        )
        self.database.execute(f"""
            CREATE OR REPLACE TEMP TABLE repeated AS
            SELECT *, {may_merge_people} AND ({looks_suspicious}) AS _is_suspicious
            FROM (
                SELECT {self._key_columns}, count(*) AS _rows, greatest({rows_per_input}) AS _max_per_input,
                    {self._lacks_digit} AS _lacks_digit
                FROM {self._rows_with_key()} GROUP BY {self._key_columns} HAVING count(*) > 1
            )
            WHERE (_max_per_input > 1 OR _is_suspicious OR _lacks_digit) AND NOT ({is_real_key or "false"})
        """)

    def _count_distinct_values(self) -> tuple[int, int]:
        """How many distinct values the key has, and how many of them have neither a digit nor an @."""
        ((distinct_count, lacking_digit_count),) = self.database.sql(f"""
            SELECT count(*), count(*) FILTER ({self._lacks_digit})
            FROM (SELECT DISTINCT {self._key_columns} FROM {self._rows_with_key()})
        """).fetchall()
        return distinct_count, lacking_digit_count

    def _create_people_table(self, distinct_count: int, lacking_digit_count: int) -> None:
        """Estimate for each repeated value how many people its rows describe.

        Names tell best. Without them it is the fewest distinct values of any identifying column, or else the rows. The
        estimate is per input, except for malformed values and for suspicious emails and phones.
        """
        name_values = [value for name, value in self.text_values.items() if "name" in self.tags[name]]
        full_name = f"nullif(lower(strip_accents(trim(concat_ws(' ', {', '.join(name_values) or 'NULL'})))), '')"
        columns = [f"{full_name} AS _name"]
        identifier_counts = []
        for number, value in enumerate(self._identifying_values(distinct_count)):
            alias = f"_identifier_{number}"
            columns.append(f"lower({value}) AS {alias}")
            identifier_counts.append(f"CASE WHEN count({alias}) > 1 THEN count(DISTINCT {alias}) END")
        people_by_identifiers = f"least({', '.join([*identifier_counts, 'count(*)'])})"

        few_lack_digit = (
            lacking_digit_count <= max(2, distinct_count // 1000) and 2 * lacking_digit_count < distinct_count
        )
        needs_digit = self._is_contact or few_lack_digit
        counts_across_inputs = f"_is_malformed OR (_is_suspicious AND {self._is_contact})"
        key = self._key_columns
        self.database.execute(f"""
            CREATE OR REPLACE TEMP TABLE people AS
            SELECT {self._key_as_text} AS _value, _rows, _is_suspicious, _is_malformed,
                bool_or(_has_names) AS _has_names, max(_people) AS _people, max(_unrelated) AS _unrelated
            FROM (
                SELECT {key}, _rows, _is_suspicious, _is_malformed,
                    count(_name) > 1 AS _has_names,
                    CASE WHEN _has_names THEN count(DISTINCT _name) ELSE {people_by_identifiers} END AS _people,
                    CASE WHEN _has_names THEN {_COUNT_UNRELATED_NAMES} ELSE _people END AS _unrelated
                FROM {self._rows_with_key(*columns)}
                JOIN (SELECT *, _lacks_digit AND {needs_digit} AS _is_malformed FROM repeated) USING ({key})
                GROUP BY {key}, _rows, _is_suspicious, _is_malformed,
                    CASE WHEN NOT ({counts_across_inputs}) THEN {INPUT} END
            )
            GROUP BY {key}, _rows, _is_suspicious, _is_malformed
        """)

    def _identifying_values(self, distinct_count: int) -> list[str]:
        """The text columns with about as many distinct values as the key. Sharing a country identifies nobody."""
        values = list(self.text_values.values())
        if not values:
            return []
        estimates = ", ".join(f"approx_count_distinct({value})" for value in values)
        (counts,) = self.database.sql(f"SELECT {estimates} FROM dated").fetchall()
        return [value for value, count in zip(values, counts, strict=True) if count >= max(2, distinct_count / 2)]

    def _people_at_rank(self, rank: int) -> int:
        """How many people the value at this rank merges, among those that look real. The top one is skipped."""
        rows = self.database.sql(f"""
            SELECT _people FROM people WHERE NOT _is_suspicious AND NOT _is_malformed
            ORDER BY _people DESC LIMIT 1 OFFSET {max(rank, 1)}
        """).fetchall()
        return max(rows[0][0], 1) if rows else 1

    def _refusal_condition(self, distinct_count: int) -> str:
        """The SQL condition on `people` for the values to refuse. docs/combine.md has the same rules as a table."""
        median = self._people_at_rank(distinct_count // 2)
        typical = max(median, self._people_at_rank(MAX_OUTLIERS))
        conditions = [
            "_is_malformed AND _people > 1",
            f"_is_suspicious AND _has_names AND _unrelated >= {SUSPICIOUS_FACTOR * typical}",
            f"_is_suspicious AND NOT _has_names AND _people >= {CONTACT_FACTOR * typical}",
            f"_has_names AND _people >= {NAMES_FACTOR * typical}",
        ]
        if self._is_contact:
            conditions.append(f"_has_names AND _unrelated >= {CONTACT_FACTOR * median}")
        if distinct_count >= MIN_DISTINCT_VALUES and typical <= 2:  # only for nearly unique keys: events have no bound
            conditions.append(f"_people >= {ROWS_FACTOR * typical}")
        return " OR ".join(f"({condition})" for condition in conditions)

    def _error(self, value: str, row_count: int, refused_count: int) -> SourceError:
        column = next(iter(self.key_values)) if len(self.key_values) == 1 else "COLUMN"
        others = f", and so would {refused_count - 1:,} more" if refused_count > 1 else ""
        return SourceError(
            f"One value of {', '.join(self.key_values)} would merge {row_count:,} rows that seem to be about different "
            f"people or things{others}. If it is a placeholder, set source.placeholders: {{{column}: [VALUE]}}. "
            f"If those rows belong together, set source.real_keys: {{{column}: [VALUE]}}, "
            f"or [{column}] for all its values.",
            quoted(value),
        )
