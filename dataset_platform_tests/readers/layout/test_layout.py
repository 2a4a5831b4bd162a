"""Titles, headers, totals and footnotes around the table of a delimited file."""

from random import Random

import pytest

from dataset_platform.config.models.source import Format
from dataset_platform.readers import formats, text_file
from dataset_platform.readers.byte_source import byte_sources


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("a,b,c\n1,2,3\n4,5\n6,7,8\n", ["line 3", "2 fields"]),
        ('a,b\n"x\ny",1\n\n2,3,4\n', ["line 5", "3 fields"]),
        ("a,b\nx,y,z\nu,v,w\n", ["line 1", "skip_rows"]),
        ('a,b\n1,"x\n2,y\n', ["line 2", "never closes"]),
        ('a,"b\n1,x\n2,y\n', ["line 1", "never closes"]),
        ('a,b\n1,"x\n2,y\n3,"z"\n', ["line 2", "line 4"]),
        ('a,b\n1,"Big" Joe\n', ["line 2", "source.format.quote"]),
        ("id,n\n1,5\n2,6\nGrand Total,11\n", ["line 4", "skip_footer"]),
        ("city,n\nLyon,5.5\nNice,6\n,11.5\n", ["line 4", "sum", "skip_footer"]),
        ("id,n\n1,5\n2,6\nAll shops,11\n", ["line 4", "skip_footer"]),
        ("id,n\n1,5\nSubtotal,5\n2,6\n", ["line 3", "totals row"]),
        ("id,n\n1,5\n2,6\nEnd of report,\n", ["line 4", "skip_footer"]),
        ("id,n\n1,5\n2,6\n2 rows\n", ["line 4", "skip_footer"]),
        ("name,n\na,10\nb,20\nTotal,30\nMade by ERP,\n", ["line 4", "skip_footer: 2"]),
        ("name,unit,n\na,EUR,10\nb,EUR,20\nTotal,EUR,30\n", ["line 4", "sum"]),
        ("name,n\na,10\nb,20\nTotal Sales,30\n", ["line 4", "sum"]),
        ("name,city,n\na,Lyon,10\nTotal,,10\nb,Nice,20\n", ["line 3", "totals row"]),
        ("Staff list,March\n\nname,city\nAda,Lyon\n", ["line 1", "skip_rows: 2"]),
        ("Account,123\nCurrency,EUR\n\nday,n\n2025-01-31,5\n", ["line 1", "skip_rows: 3"]),
        ("id,a,b\n1,x,y\n2,x,y\nNotes:,,\n1) Without tax,,\n", ["line 4", "skip_footer: 2"]),
        ("id,a,b\n1,x,y\n2,x,y\nTotal,,3\n\nMade by our ERP,,\n", ["line 4", "skip_footer: 2"]),
        ("a,n,m\nx,1,2\ny,3,4\nTotal,4,6\nAverage,2,3\n", ["line 4", "skip_footer: 2"]),
        ("area,shop,n\nEast,a,1\nEast Total,,1\nWest,c,4\n", ["line 3", "totals row"]),
        ("item,k,n\na,1,10\nTotal net,,10\nVAT,1,2\n", ["line 3", "totals row"]),
        ("day,shop,n\n2025-01-01,a,1\n,Total,1\n2025-01-02,b,2\n", ["line 3", "totals row"]),
        ("a,unit,n\nx,USD,$1.00\ny,USD,$3.00\nTotal,USD,$4.00\n", ["line 4", "sum"]),
        ("a,b,n\nx,x,10.00\ny,y,(3.00)\n,,7.00\n", ["line 4", "sum"]),
        ("name,mail,n\nAnn Lee,a,1\nBob Ray,b,2\n,,\nCarl Fox,,\n", ["line 5", "skip_footer: 1"]),
        ("Report,,,Printed\nname,city,land,zone\na,b,c,d\n", ["line 1", "skip_rows: 1"]),
        ("tags\nred;green;blue\nx;y;z\n", ["line 1", "one column"]),
        ("Ann,1990,2020\nBob,1985,2019\n", ["header: false"]),
        ("Betrag\n1.234\n2.500\n", ["locale"]),
        ("id,weight,weight\n,kg,lb\n1,5,11\n2,6,13\n", ["line 2", "header_rows"]),
        ("id,n\n1,5\n2,6\nSouth,\n3,8\n4,9\n", ["line 4", "skip_headings"]),
        ("1,Lyon\n2,Nice\n", ["line 1", "header: false"]),
        ("Staff,\nname,city\nAda,Lyon\n", ["line 1", "skip_rows"]),
        ("name\nSmith, John\nDoe, Jane\n", ["line 1", "delimiter"]),
        ("a,b;c\nd,e;f\n", ["delimiter"]),
        ("id,name\n1,Ada\n2,Zoé\n".encode("cp1252"), ["line 3", "source.format.encoding"]),
        ("id,name\n1,Ada\n".encode("utf-16-le"), ["source.format.encoding"]),
        ("", ["empty"]),
        pytest.param(",".join(f"c{n}" for n in range(5001)), ["5,000"], id="too wide"),
    ],
)
def test_what_is_not_a_plain_table_is_rejected_with_line_and_setting(project, content, words):
    message = project.refuses(content)
    assert all(word in message for word in words), message


@pytest.mark.parametrize(
    "content",
    [
        "country,2023,2024\nFR,1,2\nDE,3,4\n",
        ",value\n0,a\n1,b\n",
        "company,city,n\nShell,Paris,4\nTotal,Lyon,5\n",
        "name;amount\nSmith, John;1,5\nDoe, Jane;2,5\n",
        "name\nAda\nGrace\n",
        "title,year,n\nTotal Recall,1990,\nAlien,1979,\n",
        "name,note\nAda,x\nGrace,\n",
    ],
)
def test_tables_that_only_resemble_an_error_load(project, content):
    assert project.loads(content).rows.inserted == 2


def test_a_table_of_text_with_many_empty_cells_has_no_title(project):
    for seed in range(12):
        chance = Random(seed)
        rows = "".join(f"{chance.choice(['Ann', 'bob'])};{chance.choice(['bolt', 'nut', ''])}\n" for _ in range(40))
        assert project.loads("key;text\n" + rows).rows.inserted == 40


def test_a_skip_footer_that_is_too_small_does_not_let_the_totals_in(project):
    project.reads_as(skip_footer=1)
    assert "skip_footer: 2" in project.refuses("name,n\na,10\nb,20\nTotal,30\nMade by ERP\n")


def test_a_title_that_was_skipped_is_noted(project):
    assert 'line 1: "Sales" was taken for a title' in project.loads("Sales\n\nid,n\n1,5\n").files[0].notes[0].message


def test_skipped_footnotes_are_noted_wherever_the_chunks_are_cut(project, monkeypatch):
    content = "id,a,b\n" + "".join(f"{n},x,y\n" for n in range(300)) + "\nMade by our ERP\nPage 1,,\n"
    for size in (len(content) - 30, len(content) - 15, 100):
        monkeypatch.setattr(text_file, "CHUNK_SIZE", size)
        report = project.loads(content, force=True)
        assert report.rows.inserted == 300
        assert 'line 303: "Made by our ERP" was taken for a footnote' in report.files[0].notes[0].message


def test_very_long_rows_pass_in_small_chunks_and_the_footnotes_below_them_are_found(tmp_path, monkeypatch):
    monkeypatch.setattr(text_file, "CHUNK_SIZE", 100)
    path = tmp_path / "a.csv"
    path.write_text("a,b,c\n" + "".join(f"{n},x,y\n" for n in range(1_000)) + "\n" + "Source: our own survey,,\n" * 9)
    parsed_file = formats.read_file(byte_sources(path, Format())[0], Format())
    chunks = list(parsed_file.chunks())
    assert [value for chunk in chunks for value in chunk.columns[0]] == [*map(str, range(1_000))]
    assert max(len(chunk.lines) for chunk in chunks) < 250
    assert [note.count for note in parsed_file.notes] == [9]


def test_a_totals_row_is_found_although_a_few_other_rows_have_its_gap(project):
    rows = "".join(f"shop {n},{'' if n == 7 else 'tea'},{n}\n" for n in range(30))
    assert 'line 32: "Total" marks a totals row' in project.refuses(f"shop,item,amount\n{rows}Total,,435\n{rows}")


@pytest.mark.parametrize("chunk_size", [150, 2**20])
def test_totals_rows_are_recognised_by_their_sums_where_many_other_rows_have_their_gap(
    project, monkeypatch, chunk_size
):
    monkeypatch.setattr(text_file, "CHUNK_SIZE", chunk_size)
    rows = "".join(f"shop {n},{'tea' * bool(n % 4)},{n}.5\n" for n in range(30))
    both = "shop,item,amount\n" + rows + "Total,,450\n" + rows + "Total,,{}\n" + rows
    for second in (450, 900):
        assert 'line 32: "Total" marks a totals row' in project.refuses(both.format(second))
    assert project.loads(both.format(17).replace("Total,,450", "Total,,18")).rows.inserted == 92


def test_a_rank_that_is_the_sum_of_those_above_it_makes_no_totals_row(project):
    rows = "1,Shell,SHEL,380\n2,BP,BP,240\n3,Total,,230\n4,Eni,ENI,130\n5,Aramco,,600\n6,Galp,GALP,20\n"
    assert project.loads("rank,company,ticker,revenue\n" + rows).rows.inserted == 6


def test_what_other_rows_have_is_counted_over_the_whole_file(project, monkeypatch):
    monkeypatch.setattr(text_file, "CHUNK_SIZE", 150)
    full, sparse = "s,tea,1\n" * 40, "s,,1\n" * 40
    assert project.loads(f"shop,item,n\n{full}Total Wine,,77\n{full}{sparse}").rows.inserted == 121
