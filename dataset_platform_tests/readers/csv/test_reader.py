import pytest

from dataset_platform.readers import text_file

CLEAN = [(1, "Lyon", 5), (2, "Nice", 6)]


@pytest.mark.slow
@pytest.mark.parametrize(
    "content",
    [
        "id,city,n\n1,Lyon,5\n2,Nice,6",
        "\ufeffid;city;n\r\n1;Lyon;5\r\n2;Nice;6\r\n",
        "id\tcity\tn\r1\tLyon\t5\r2\tNice\t6\r",
        "id|city|n\r\r\n1|Lyon|5\r\r\n2|Nice|6\r\r\n",
        "sep=:\nid:city:n\n1:Lyon:5\n2:Nice:6\n",
        '"id","city","n"\n"1","Lyon","5"\n"2","Nice","6"\n',
        'id, "city" , n\n1, "Lyon" , 5\n 2 ,Nice ,6\n',
        "\n\nid,city,n\n\n1,Lyon,5\n,,\n  \n,\n2,Nice,6\n\n,,\n",
        "id,city,n,,\n1,Lyon,5,,\n2,Nice,6,,\n",
        ",id,city,n\n,1,Lyon,5\n,2,Nice,6\n",
        "Sales\nid,city,n\n1,Lyon,5\n2,Nice,6\n",
        "Sales,,\n,,\nid,city,n\n1,Lyon,5\n2,Nice,6\n",
        "Sales, by city\nPrinted 2025-01-31\n\nid;city;n\n1;Lyon;5\n2;Nice;6\n",
        "Account,123,\nCurrency,EUR,\n\nid,city,n\n1,Lyon,5\n2,Nice,6\n",
        "id,city,n\n1,Lyon,5\n2,Nice,6\n\nMade by our ERP,,\n",
        "id,city,n\n1,Lyon,5\n2,Nice,6\n,,\nNotes:\n1) Without tax.\n",
        "id,city,n\n1,Lyon,5,\n2,Nice,6,\n",
        "Account:,12345\n\nid,city,n\n1,Lyon,5\n2,Nice,6\n",
    ],
)
def test_the_ways_people_save_a_table_need_no_settings(project, content):
    project.loads(content)
    assert (list(project.types()), project.rows()) == (["id", "city", "n"], CLEAN)


@pytest.mark.parametrize(
    ("settings", "content"),
    [
        ({"delimiter": "~", "quote": "'"}, "id~city~n\n1~'Lyon'~5\n2~Nice~6\n"),
        ({"skip_rows": 2}, 'a,"b,c\nd,e,f\nid,city,n\n1,Lyon,5\n2,Nice,6\n'),
        ({"skip_footer": 2}, "id,city,n\n1,Lyon,5\n2,Nice,6\n\nTotal,,11\nThe end\n,,\n"),
        ({"header_rows": 2}, "id,city,n\n,,kg\n1,Lyon,5\n2,Nice,6\n"),
        ({"header": False}, "1,Lyon,5\n2,Nice,6\n"),
        ({"encoding": "utf-16"}, "id\tcity\tn\n1\tLyon\t5\n2\tNice\t6\n".encode("utf-16")),
    ],
)
def test_settings_fix_what_is_not_detected(project, settings, content):
    project.reads_as(**settings)
    project.loads(content)
    assert project.rows() == CLEAN


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ('pipe 3"', 'pipe 3"'),
        ('say "hi" twice', 'say "hi" twice'),
        ('"a,""b"""', 'a,"b"'),
        ('"two\r\nlines"', "two\r\nlines"),
        (' "a, b" ', "a, b"),
        (r"C:\temp\new", r"C:\temp\new"),
        (r'"C:\temp\"', "C:\\temp\\"),
        (r"one\, C:\two", r"one, C:\two"),
        (r'"say \"hi\", twice"', 'say "hi", twice'),
    ],
)
def test_text_keeps_its_quotes_backslashes_and_line_breaks(project, written, value):
    project.loads(f"id,text\n1,{written}\n2,plain\n")
    assert project.rows() == [(1, value), (2, "plain")]


def test_records_and_line_numbers_survive_the_cuts_between_chunks(project, monkeypatch):
    monkeypatch.setattr(text_file, "CHUNK_SIZE", 37)
    content = "id,text\r\n" + "".join(f'{n},"a\r\n""{n}"",\r\nb"\r\n' for n in range(100))
    project.loads(content)
    assert project.rows() == [(n, f'a\r\n"{n}",\r\nb') for n in range(100)]
    assert "line 302, column id" in project.refuses({"b.csv": content + "x,y\r\n100,z\r\n"})


def test_an_unknown_extension_needs_the_format_set(project):
    assert "source.format.type" in project.refuses({"a.dat": "id\n1\n"})
    project.reads_as(type="csv")
    project.loads({"a.dat": "id\n1\n"})
    assert project.rows() == [(1,)]


def test_without_multiline_an_open_quote_ends_with_its_line(project):
    project.reads_as(multiline=False)
    project.loads('id,text\n1,"cut, sho\n2,"whole"\n3,"\n')
    assert project.rows() == [(1, "cut, sho"), (2, "whole"), (3, None)]
