import os
import re
import subprocess
import sys
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import polars as pl
import pytest

from dataset_platform.config.models.masking import FAKE_KINDS, MaskingRule
from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.privacy.masking.masker import Masker
from dataset_platform.privacy.tags.classification import ClassifiedTable
from dataset_platform.schema.dtypes import column_type_of


def masked(rows, columns, secret=b"k" * 32, **facts) -> pl.DataFrame:
    rows = pl.DataFrame(rows)
    table = ClassifiedTable("t", {name: column_type_of(dtype) for name, dtype in rows.schema.items()}, **facts)
    result = Masker("r", MaskingRule(key="${K}", columns=columns), table, secret, "UTC").mask(rows)
    assert result.schema == rows.schema
    return result


def one(values, mask, **facts) -> list:
    return masked({"a": values}, {"a": mask}, **facts)["a"].to_list()


EMAIL = {"method": "fake", "kind": "email"}
CASES = [
    (["x", "", "é"], "hash"),
    ([b"\xff", b"", b"x"], "hash"),
    ([1, -5, 2**40], "hash"),
    (["x", "y", "z"], EMAIL),
    (["x", "y", "z"], {"method": "fake", "kind": "name"}),
    ([date(2020, 1, 1), date(1950, 6, 1), date(2020, 1, 2)], "date_shift"),
]


@pytest.mark.parametrize("values, mask", CASES)
def test_a_value_is_masked_alike_in_any_chunk_and_table_and_otherwise_by_another_key(values, mask):
    whole = one([None, *values, values[0]], mask)
    assert whole == [None, *(one([value], mask, max_lengths={"a": 50})[0] for value in [*values, values[0]])]
    assert not any(before == after for before, after in zip(values, whole[1:], strict=False))
    assert one(values, mask, secret=b"j" * 32) != whole[1:-1]


def test_hashes_and_shifts_are_those_that_earlier_versions_gave():
    results = one(["ann"], "hash") + one([1, -1, 10**12], "hash") + one([date(2020, 1, 1)], "date_shift")
    assert results == ["87ccc5aa28e82e62af06a25b9df1ee32", 14981, -1334, 7366359906610, date(2020, 1, 23)]


def test_hashed_numbers_are_a_permutation():
    numbers = range(-(2**15), 100_000)
    hashed = one(numbers, "hash", unique=[["a"]])
    assert sorted(hashed) == list(numbers)
    assert sum(before == after for before, after in zip(numbers, hashed, strict=True)) < 15


def test_a_hashed_number_is_the_same_in_every_type_and_fits_it():
    numbers = [0, 7, 99_999, 10**9, 2**31 - 1, -(2**31), None]
    longs = one(numbers, "hash")
    assert one(pl.Series(numbers, dtype=pl.Int32), "hash") == longs
    assert one(pl.Series(numbers).cast(pl.Decimal(10, 0)), "hash") == longs
    assert [len(str(n)) for n in one([2**63 - 1, -(2**63)], "hash")] == [19, 20]
    with pytest.raises(PlatformError, match="too large for a long"):
        one([Decimal(10**30)], "hash")


def test_fake_emails_are_unique_and_at_reserved_domains():
    emails = one([f"{n}@corp.fr" for n in range(30_000)], EMAIL | {"locale": "ja_JP"}, unique=[["a"]])
    assert len(set(emails)) == 30_000
    assert all(re.fullmatch(r"[a-z]+\.[a-z]+\.[0-9a-f]{20}@example\.(com|net|org)", email) for email in emails)


@pytest.mark.parametrize("kind", FAKE_KINDS)
def test_every_kind_of_fake_varies_within_its_length(kind):
    fakes = one(list(map(str, range(50))), {"method": "fake", "kind": kind, "length": 45, "locale": "fr_FR"})
    assert len(set(fakes)) > 25 and max(map(len, fakes)) <= 45


@pytest.mark.slow
def test_fakes_are_the_same_in_another_process():
    code = (
        "from dataset_platform.privacy.masking.methods import _fake_pool;"
        "print(ascii(list(_fake_pool('city', 'it_IT'))))"
    )
    runs = (os.environ | {"PYTHONHASHSEED": seed} for seed in "12")
    assert len({subprocess.check_output([sys.executable, "-c", code], env=env) for env in runs}) == 1


@pytest.mark.parametrize(
    "values, mask, expected",
    [
        (["4242424242", "1234", "", None], "partial", ["******4242", "****", "", None]),
        (["Zoé\nX"], {"method": "partial", "first": 1}, ["Z****"]),
        (["abcdef"], {"method": "partial", "first": 1, "last": 2}, ["a***ef"]),
        (["a", None], "redact", ["***", None]),
        ([Decimal("1.50"), None], {"method": "redact", "with": "0"}, [0, None]),
        ([[1], None], None, [None, None]),
        (["a"], {"method": None}, [None]),
        (["a"], "keep", ["a"]),
    ],
)
def test_plain_methods(values, mask, expected):
    assert one(values, mask) == expected


def test_shifted_dates_stay_apart_and_near_and_agree_with_timestamps():
    days = [date(1969, 1, 1) + timedelta(n) for n in range(1000)]
    shifted = one(days, {"method": "date_shift", "days": 10}, unique=[["a"]])
    assert len(set(shifted)) == 1000
    assert {abs((after - before).days) for before, after in zip(days, shifted, strict=True)} == set(range(1, 11))
    noons = one([datetime(d.year, d.month, d.day, 12, tzinfo=UTC) for d in days], {"method": "date_shift", "days": 10})
    assert [(noon.date(), noon.hour) for noon in noons] == [(day, 12) for day in shifted]
    assert one([date.max, date.min], "date_shift") == [date.max, date.min]


def test_one_persons_intervals_hold_although_the_id_is_masked_too():
    shift = {"method": "date_shift", "by": "id", "days": 3}
    rows = {"id": [*range(200), None], "came": date(2020, 1, 1), "left": date(2020, 3, 1)}
    result = masked(rows, {"id": "hash", "came": shift, "left": shift}, unique=[["id", "came"]])
    assert set(result["left"] - result["came"]) == {timedelta(60)}
    assert {(day - date(2020, 1, 1)).days for day in result["came"]} == {-3, -2, -1, 1, 2, 3}
    assert masked(rows, {"came": shift})["came"].equals(result["came"])


@pytest.mark.parametrize(
    "value, mask, facts, words",
    [
        *(("x", mask, {"unique": [["a", "b"]]}, "cannot keep a with b unique") for mask in ("redact", "partial", None)),
        ("x", {"method": "hash", "length": 8}, {"unique": [["a"]]}, "cannot keep a unique"),
        ("x", {"method": "fake", "kind": "name"}, {"unique": [["a"]]}, "cannot keep a unique"),
        (date(2020, 1, 1), {"method": "date_shift", "by": "b"}, {"unique": [["a"]]}, "cannot keep a unique"),
        (date(2020, 1, 1), {"method": "date_shift", "by": "c"}, {}, "goes by c"),
        ("x", "hash", {"max_lengths": {"a": 10}}, "Set length: 10"),
        ("x", None, {"required": ["a"]}, "must have a value"),
        ("x", EMAIL | {"length": 20}, {}, "no value as short"),
        ("x", EMAIL | {"locale": "br_FR"}, {}, "has no locale"),
        ("x", {"method": "fake", "kind": "phone", "locale": "en_PH"}, {}, "has no phone for en_PH"),
        (1.5, "hash", {}, "does not apply to a double"),
        (1, "redact", {}, 'needs "with"'),
        (1, {"method": "redact", "with": "x"}, {}, "is not a long"),
    ],
)
def test_a_method_that_does_not_fit_is_refused(value, mask, facts, words):
    with pytest.raises(ConfigError, match=f"masking.r, column a of t: .*{words}"):
        masked({"a": [value], "b": [1]}, {"a": mask}, **facts)
