from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from dataset_platform.readers import text_file


def column(*values, delimiter=",") -> str:
    return f"id{delimiter}v\n" + "".join(f'{n}{delimiter}"{value}"\n' for n, value in enumerate(values))


def stored(project) -> list:
    return [value for _, value in project.rows("id", "v")]


@pytest.mark.parametrize(
    ("written", "kind", "values"),
    [
        (["1", "-2", "", "NULL", "n/a", r"\N"], "long", [1, -2, None, None, None, None]),
        (["1", "2.75", ".5", "1e-05", "+1.5"], "double", [1, 2.75, 0.5, 1e-5, 1.5]),
        (["0.30000000000000004", "1.234"], "double", [0.1 + 0.2, 1.234]),
        (["1,234.50", "(3.00)", "4.00-", "−5"], "double", [1234.5, -3, -4, -5]),
        (["1.234,50-", "500-"], "double", [-1234.5, -500]),
        (["1.234,5", "1 000", "2,25"], "double", [1234.5, 1000, 2.25]),
        (["1,234,567", "1,234"], "long", [1234567, 1234]),
        (["12345678901234567.89", "1.5"], "decimal(38,2)", [Decimal("12345678901234567.89"), Decimal("1.5")]),
        (["9007199254740993", "0.5"], "decimal(38,1)", [Decimal(2**53 + 1), Decimal("0.5")]),
        (["TRUE", "false", "NA"], "boolean", [True, False, None]),
        (["2025-01-31", "2025/2/3", "4 Mar 2025"], "date", [date(2025, 1, 31), date(2025, 2, 3), date(2025, 3, 4)]),
        (["03/04/2025", "13/04/2025"], "date", [date(2025, 4, 3), date(2025, 4, 13)]),
        (["3/4/25", "4/13/25"], "date", [date(2025, 3, 4), date(2025, 4, 13)]),
        (["2025-01-31", "Jan 31, 2025 1:05 PM"], "timestamp", [datetime(2025, 1, 31), datetime(2025, 1, 31, 13, 5)]),
        (["2025-01-31T10:00:00.25+01:00"], "timestamp_tz", [datetime(2025, 1, 31, 9, 0, 0, 250000, UTC)]),
    ],
)
def test_a_column_gets_the_type_that_every_value_survives(project, written, kind, values):
    project.loads(column(*written))
    assert (project.types()["v"], stored(project)) == (kind, values)


@pytest.mark.slow
@pytest.mark.parametrize(
    "written",
    [
        ["00420", "75001"],
        ["+33612345678"],
        ["0E8", "1E5"],
        ["NA", "NULL"],
        ["NO", "YES"],
        ["12345678901234567890"],
        ["1.2.10", "2.3.11"],
        ["192.168.100.200", "172.116.100.101"],
        ["612 345 678", "698 765 432"],
        ["10.128.100.101"],
        ["25-01-31", "25-02-28"],
        ["2025-02-30"],
        ["0000-00-00"],
        ["200011-", "200012"],
        ["2025-01-31 10:00:60"],
        ["2025-01-31 10:00:00.1234567"],
        ["13/04/2025", "04/13/2025"],
        ["1.5", "1,5"],
        ["1.5e400"],
        ["12%", "$5"],
        ["١٢٣"],
    ],
)
def test_anything_else_stays_text_as_written(project, written):
    project.loads(column(*written))
    assert stored(project) == written


@pytest.mark.slow
@pytest.mark.parametrize(
    ("early", "late", "kind", "first"),
    [
        ("1", "2.75", "double", 1.0),
        ("1.50", "x", "string", "1.50"),
        ("NA", "x", "string", "NA"),
        ("NA", "7", "long", None),
        ("", "7", "long", None),
        ("1,234", "1,5", "double", 1.234),
        ("1,234", "1,000,000", "long", 1234),
        ("03/04/2025", "04/13/2025", "date", date(2025, 3, 4)),
        ("2025-01-31", "2025-01-31 10:00:00", "timestamp", datetime(2025, 1, 31)),
    ],
)
def test_a_value_in_a_later_chunk_decides_for_the_whole_file(project, monkeypatch, early, late, kind, first):
    monkeypatch.setattr(text_file, "CHUNK_SIZE", 1000)
    report = project.loads(column(*[early] * 500, late, *[early] * 200))
    values = stored(project)
    assert (project.types()["v"], report.rows.read) == (kind, 701)
    assert values[:500] + values[501:] == [first] * 700


def test_outliers_that_keep_a_column_text_are_named(project):
    report = project.loads(column("1", "2", "see below", "4"))
    assert 'line 4, column v: "see below" keeps the column text' in report.files[0].notes[0].message


@pytest.mark.parametrize(("value", "delimiter"), [("03/04/2025", ","), ("1,234", ","), ("1,234", ";"), ("1.234", ";")])
def test_an_ambiguous_value_asks_for_a_locale(project, value, delimiter):
    message = project.refuses(column(value, delimiter=delimiter))
    assert f'line 2, column v: "{value}"' in message
    assert "locale" in message


def test_a_stored_type_does_not_resolve_an_ambiguous_value(project):
    project.loads(column("1"))
    assert "locale" in project.refuses(column("1,234"))


def test_earlier_files_resolve_a_value_until_they_contradict_each_other(project):
    project.loads({"a.csv": column("28/03/2025")})
    project.loads({"b.csv": column("03/04/2025")})
    assert sorted(stored(project)) == [date(2025, 3, 28), date(2025, 4, 3)]
    project.loads({"c.csv": column("03/28/2025")})
    assert "locale" in project.refuses({"d.csv": column("05/06/2025")})


def test_a_rejected_file_proves_nothing(project):
    project.loads("id,v\n1,\n")
    project.refuses({"b.csv": "id,v\nx,28/03/2025\n2,\n"})
    assert "locale" in project.refuses({"c.csv": column("03/04/2025")})


@pytest.mark.parametrize(
    ("locale", "written", "value"),
    [
        ("de_DE", "1.234", 1234),
        ("fr_FR", "1,234", 1.234),
        ("en_US", "1,234", 1234),
        ("de_CH", "1’234.5", 1234.5),
        ("en_GB", "03/04/2025", date(2025, 4, 3)),
        ("en_US", "03/04/2025", date(2025, 3, 4)),
        ("fr_FR", "1er févr. 2025", date(2025, 2, 1)),
        ("de_DE", "3. März 2025", date(2025, 3, 3)),
        ("ja_JP", "25/03/04", date(2025, 3, 4)),
    ],
)
def test_a_locale_resolves_a_value(project, locale, written, value):
    project.reads_as(locale=locale)
    project.loads(column(written))
    assert stored(project) == [value]


@pytest.mark.parametrize(
    ("kind", "written", "value"),
    [
        ("long", "12.0", 12),
        ("decimal", "+007.5", Decimal("7.5")),
        ("integer", "1e3", 1000),
        ("float", "0.1", pytest.approx(0.1)),
        ("decimal(5,2)", "1.5000", Decimal("1.5")),
        ("boolean", "Yes", True),
        ("date", "20250131", date(2025, 1, 31)),
        ("date", "2025-01-31 00:00:00", date(2025, 1, 31)),
        ("string", "NULL", "NULL"),
        ("binary", "AP8=", b"\0\xff"),
    ],
)
def test_a_declared_type_takes_what_fits_exactly(project, kind, written, value):
    project.declare(columns={"v": {"type": kind}})
    project.loads(column(written))
    assert stored(project) == [value]


@pytest.mark.parametrize(
    ("kind", "written"),
    [
        ("long", "2.75"),
        ("long", "007"),
        ("long", "+33612345678"),
        ("long", "9223372036854775808"),
        ("integer", "2147483648"),
        ("float", "16777217"),
        ("double", "98765432109876543.21"),
        ("double", "1e400"),
        ("decimal(5,2)", "1.0051"),
        ("decimal(5,2)", "1000"),
        ("boolean", "7"),
        ("date", "2025-01-31 10:00"),
        ("timestamp", "2025-01-31T10:00:00Z"),
        ("binary", "not base64!"),
    ],
)
def test_a_declared_type_rejects_what_it_would_change(project, kind, written):
    project.declare(columns={"v": {"type": kind}})
    assert f'a.csv, line 2, column v: "{written}" is not' in project.refuses(column(written))


def test_an_inferred_number_column_rejects_a_code(project):
    project.loads(column("75001"))
    assert '"01000" is not a long' in project.refuses(column("01000"))


def test_local_times_follow_the_timezone_setting_and_ambiguous_ones_are_rejected(project):
    project.declare(source={"format": {"timezone": "Europe/Paris"}}, columns={"v": {"type": "timestamp_tz"}})
    project.loads(column("2025-07-01 12:00:00"))
    assert stored(project) == [datetime(2025, 7, 1, 10, tzinfo=UTC)]
    for doubtful in ("2025-03-30 02:30:00", "2025-10-26 02:30:00"):
        assert "skip or repeat" in project.refuses(column(doubtful))


def test_a_column_without_values_takes_its_type_later(project):
    project.loads({"a.csv": "id,v\n0,\n"})
    assert project.types()["v"] is None
    project.loads({"b.csv": "id,v\n1,2025-01-31 10:00:00\n"})
    assert stored(project) == [None, datetime(2025, 1, 31, 10)]
    assert project.dataset.scan().drop_nulls("v").collect().height == 1


def test_trim_null_values_and_all_text(project):
    project.reads_as(trim=False, null_values=["-"], all_text=True)
    project.loads("id,v\n1, a \n2,-\n")
    assert project.rows() == [("1", " a "), ("2", None)]


def test_commas_between_fields_resolve_a_point_unless_another_column_has_decimal_commas(project):
    project.loads('a,b\n1.234,"0,05"\n')
    assert project.rows() == [(1234, 0.05)]
    project = project.other("plain")
    project.declare()
    project.loads("a,b\n1.234,2\n")
    assert project.rows() == [(1.234, 2)]
