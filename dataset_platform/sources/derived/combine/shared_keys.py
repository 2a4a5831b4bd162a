"""Refuses a key value that would merge different people into one record.

A placeholder that no list knows still shows in the data: its rows disagree on who they are about, far more than the
rows of the key's other values do. Where most values behave so, as a company's name does, the key is meant to group.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from dataset_platform.config.models.combine import CombineSource
from dataset_platform.db.duckdb_sandbox import DuckDbConnection, quote_identifier, quote_literal
from dataset_platform.errors import SourceError
from dataset_platform.sources.derived.combine.placeholders import CONTACTS, DOUBTFUL, lowered
from dataset_platform.sources.derived.combine.staging import PART
from dataset_platform.text import quoted

# How many times more people than usual a value must merge to be refused.
DOUBTFUL_FACTOR = 2
CONTACT_FACTOR = 3
NAMES_FACTOR = 6
ROWS_FACTOR = 10
MIN_VALUES = 10
"""Without names, it takes this many values to tell what is usual for a key."""
MAX_OUTLIERS = 3
"""If more values than this merge many people, that is usual for the key, unless it is a contact."""

_WORDS_OF_NAME = r"list_distinct(regexp_extract_all(name, '\p{L}{3,}'))"
_WORDS = f"flatten(list_transform(list(DISTINCT _name), lambda name: {_WORDS_OF_NAME}))"
_UNRELATED_NAMES = f"""least(
    count(DISTINCT _name[:2]),
    count(DISTINCT split_part(_name, ' ', -1)),
    count(DISTINCT _name) + 1 - list_max(map_values(list_histogram({_WORDS})))
)"""
"""Names that start alike, end alike or share a word count as one: Jo Doe, Joanne Doe, and Doe, J."""


@dataclass(frozen=True)
class _Counts:
    """Of a key's distinct values."""

    total: int
    without_digit: int
    """Those with neither a digit nor an @."""


@dataclass(frozen=True)
class SharedKeyCheck:
    """Of one key, over the view `dated` of all datasets' rows."""

    database: DuckDbConnection
    source: CombineSource
    key: Mapping[str, str]
    """The key's columns, each with the SQL of the value that it matches by."""
    texts: Mapping[str, str]
    """The same for the other columns of text."""
    tags: Mapping[str, set[str]]

    def run(self) -> None:
        if any(name in self.source.real_keys and self.source.real_keys[name] is None for name in self.key):
            return
        self._find_repeated_values()
        candidates = f"SELECT 1 FROM repeated WHERE _most >= {CONTACT_FACTOR} OR _is_doubtful OR _lacks_digit LIMIT 1"
        if not self.database.sql(candidates).fetchall():
            return
        counts = self._counts()
        self._count_people(counts)
        if suspects := self.database.sql(self._suspect_sql(counts)).fetchall():
            raise self._refusal(*suspects[0])

    @property
    def _names(self) -> str:
        return ", ".join(map(quote_identifier, self.key))

    @property
    def _shown(self) -> str:
        return f"concat_ws(', ', {self._names})"

    @property
    def _is_contact(self) -> bool:
        return len(self.key) == 1 and any(self.tags[name] & CONTACTS for name in self.key)

    def _matching_rows(self, *columns: str) -> str:
        values = [f"{value} AS {quote_identifier(name)}" for name, value in self.key.items()]
        is_whole = " AND ".join(f"{value} IS NOT NULL" for value in self.key.values())
        return f"(SELECT {', '.join([*values, PART, *columns])} FROM dated WHERE {is_whole})"

    def _find_repeated_values(self) -> None:
        """`_most` is the most rows that one dataset has. That several datasets share a value is what combine is for."""
        texts = {name: f"lower(trim({quote_identifier(name)}::VARCHAR))" for name in self.key}
        is_doubtful = " OR ".join(f"regexp_matches({text}, {quote_literal(DOUBTFUL)})" for text in texts.values())
        is_real = [
            f"{text} = {quote_literal(value)}"
            for name, text in texts.items()
            for value in lowered(self.source.real_keys.get(name))
        ]
        may_merge = "true" if self._is_contact else "_most > 1"
        per_dataset = ", ".join(f"count(*) FILTER ({PART} = {number})" for number in range(len(self.source.datasets)))
        self.database.execute(f"""
            CREATE OR REPLACE TEMP TABLE repeated AS
            SELECT *, {may_merge} AND ({is_doubtful}) AS _is_doubtful
            FROM (
                SELECT {self._names}, count(*) AS _rows, greatest({per_dataset}) AS _most,
                    NOT regexp_matches({self._shown}, '[0-9@]') AS _lacks_digit
                FROM {self._matching_rows()} GROUP BY {self._names} HAVING count(*) > 1
            )
            WHERE (_most > 1 OR _is_doubtful OR _lacks_digit) AND NOT ({" OR ".join(is_real) or "false"})
        """)

    def _counts(self) -> _Counts:
        ((total, without_digit),) = self.database.sql(f"""
            SELECT count(*), count(*) FILTER (NOT regexp_matches({self._shown}, '[0-9@]'))
            FROM (SELECT DISTINCT {self._names} FROM {self._matching_rows()})
        """).fetchall()
        return _Counts(total, without_digit)

    def _count_people(self, counts: _Counts) -> None:
        """Fills the table `people`: for each repeated value, how many people its rows are about.

        Names tell best. Without them it is the fewest distinct values of any identifying column, or else the rows.
        A value is misshapen if it lacks the digit or the @ that the key's other values have. Its rows count across
        datasets, and so do those of a doubtful email or phone.
        """
        names = [value for name, value in self.texts.items() if "name" in self.tags[name]]
        full_name = f"nullif(lower(strip_accents(trim(concat_ws(' ', {', '.join(names) or 'NULL'})))), '')"
        identifiers = {f"_identifier_{number}": value for number, value in enumerate(self._identifying(counts))}
        columns = [f"{full_name} AS _name", *(f"lower({value}) AS {alias}" for alias, value in identifiers.items())]
        distinct = [f"CASE WHEN count({alias}) > 1 THEN count(DISTINCT {alias}) END" for alias in identifiers]
        by_identifiers = f"least({', '.join([*distinct, 'count(*)'])})"
        spans_datasets = f"_is_misshapen OR (_is_doubtful AND {self._is_contact})"
        is_rare = counts.without_digit <= max(2, counts.total // 1000) and 2 * counts.without_digit < counts.total
        needs_digit = self._is_contact or is_rare
        self.database.execute(f"""
            CREATE OR REPLACE TEMP TABLE people AS
            SELECT {self._shown} AS _value, _rows, _is_doubtful, _is_misshapen,
                bool_or(_has_names) AS _has_names, max(_people) AS _people, max(_strangers) AS _strangers
            FROM (
                SELECT {self._names}, _rows, _is_doubtful, _is_misshapen,
                    count(_name) > 1 AS _has_names,
                    CASE WHEN _has_names THEN count(DISTINCT _name) ELSE {by_identifiers} END AS _people,
                    CASE WHEN _has_names THEN {_UNRELATED_NAMES} ELSE _people END AS _strangers
                FROM {self._matching_rows(*columns)}
                JOIN (SELECT *, _lacks_digit AND {needs_digit} AS _is_misshapen FROM repeated) USING ({self._names})
                GROUP BY {self._names}, _rows, _is_doubtful, _is_misshapen,
                    CASE WHEN NOT ({spans_datasets}) THEN {PART} END
            )
            GROUP BY {self._names}, _rows, _is_doubtful, _is_misshapen
        """)

    def _identifying(self, counts: _Counts) -> list[str]:
        """The columns that have about as many values as the key. That strangers share a country proves nothing."""
        values = list(self.texts.values())
        if not values:
            return []
        estimates = ", ".join(f"approx_count_distinct({value})" for value in values)
        (distinct,) = self.database.sql(f"SELECT {estimates} FROM dated").fetchall()
        return [value for value, count in zip(values, distinct, strict=True) if count >= max(2, counts.total / 2)]

    def _usual_people(self, rank: int) -> int:
        """How many people the value at this rank merges, among those that look real. The first never counts."""
        found = self.database.sql(f"""
            SELECT _people FROM people WHERE NOT _is_doubtful AND NOT _is_misshapen
            ORDER BY _people DESC LIMIT 1 OFFSET {max(rank, 1)}
        """).fetchall()
        return max(found[0][0], 1) if found else 1

    def _suspect_sql(self, counts: _Counts) -> str:
        median = self._usual_people(counts.total // 2)
        usual = max(median, self._usual_people(MAX_OUTLIERS))
        conditions = [
            "_is_misshapen AND _people > 1",
            f"_is_doubtful AND _has_names AND _strangers >= {DOUBTFUL_FACTOR * usual}",
            f"_is_doubtful AND _people >= {CONTACT_FACTOR * usual} AND NOT _has_names",
            f"_has_names AND _people >= {NAMES_FACTOR * usual}",
        ]
        if self._is_contact:
            conditions.append(f"_has_names AND _strangers >= {CONTACT_FACTOR * median}")
        if counts.total >= MIN_VALUES and usual <= 2:  # events have no bound, so the key must be nearly unique
            conditions.append(f"_people >= {ROWS_FACTOR * usual}")
        is_suspect = " OR ".join(f"({condition})" for condition in conditions)
        return f"SELECT _value, _rows, count(*) OVER () FROM people WHERE {is_suspect} ORDER BY _rows DESC, 1 LIMIT 1"

    def _refusal(self, value: str, rows: int, values: int) -> SourceError:
        column = next(iter(self.key)) if len(self.key) == 1 else "COLUMN"
        others = f", and so would {values - 1:,} more" if values > 1 else ""
        return SourceError(
            f"One value of {', '.join(self.key)} would merge {rows:,} rows that seem to be about different people or "
            f"things{others}. If it is a placeholder, set source.placeholders: {{{column}: [VALUE]}}. "
            f"If those rows belong together, set source.real_keys: {{{column}: [VALUE]}}, "
            f"or [{column}] for all its values.",
            quoted(value),
        )
