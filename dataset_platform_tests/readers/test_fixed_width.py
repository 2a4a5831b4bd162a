from datetime import date

import pytest
from deltalake import DeltaTable

from dataset_platform import ConfigError

LAYOUT = """\
TYPE;COLUMN;END_POSITION;START_POSITION;LENGTH;SUMMARY;TAGS
DATE;Day;18;11;8;;
ALPHANUMERIC;Short Name;5;1;5;Who it is.;name, key
NUMERIC;Qty;8;6;3;;
ALPHANUMERIC;FILLER;10;9;;;
"""


@pytest.fixture(autouse=True)
def layout(project):
    project.write("layout.csv", LAYOUT)
    project.reads_as(layout="layout.csv")


def test_fields_are_cut_by_character_and_typed_by_the_layout(project):
    project.loads({"a.dat": "Zoé  012xx20250131\r\n\r\n007   -5  00000000\r\nAl\r\n"})
    assert project.rows() == [("007", -5, None), ("Al", None, None), ("Zoé", 12, date(2025, 1, 31))]
    metadata = DeltaTable(project.table).schema().fields[0].metadata
    assert (metadata["comment"], project.dataset.columns()[0].tags) == ("Who it is.", ("name", "key"))


def test_the_yaml_overrides_the_layout(project):
    project.declare(
        source={"format": {"layout": "layout.csv", "header": True, "skip_footer": 1}},
        columns={"n": {"from": "QTY", "type": "decimal(3,1)"}, "day": {"type": "date", "format": "%d%m%Y"}},
    )
    project.loads({"a.txt": "NAME QTY  DAY\nAda  1.5  31012025\n1 row\n"})
    assert project.rows("short_name", "n", "day") == [("Ada", 1.5, date(2025, 1, 31))]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("Ada  012  20250131\nBob  0x2  20250131\n", 'line 2, column qty: "0x2" is not a number'),
        ("Ada  012  20250131 extra\n", "line 1: has 24 characters"),
        ("Ada  012  20250131\nBob  01\n", "line 2: has 7 characters"),
        ("Ada  012          \nBob\n", "line 2: has 3 characters"),
    ],
)
def test_a_line_that_does_not_fit_the_layout_is_rejected(project, content, words):
    assert words in project.refuses({"a.dat": content})


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (";6;3;", ";6;4;", "layout.csv:4: LENGTH is 4, but positions 6 to 8 make 3"),
        (";8;6;3;", ";8;5;4;", "layout.csv:4: Qty starts inside Short Name"),
        (";5;1;5;", ";5;0;6;", "layout.csv:3: START_POSITION"),
        ("DATE;", "TIME;", 'layout.csv:2: TYPE "TIME"'),
        ("Qty", "day", "has the name of another"),
        ("TYPE;", "KIND;", "layout.csv:1: the header lacks TYPE"),
    ],
)
def test_a_wrong_layout_is_a_config_mistake(project, old, new, words):
    project.write("layout.csv", LAYOUT.replace(old, new))
    with pytest.raises(ConfigError, match=words):
        project.load({"a.dat": ""})


def test_a_fixed_layout_counts_as_a_change_of_config(project):
    project.declare(source={"connection": "inbox", "format": {"layout": "layout.csv"}})
    project.write("inbox/a.dat", "Ada  1x2  20250131\n")
    assert not project.refresh().ok
    project.write("layout.csv", LAYOUT.replace("\nNUMERIC", "\nALPHANUMERIC"))
    assert project.refresh().rows.inserted == 1
