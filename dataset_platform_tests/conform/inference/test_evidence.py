from datetime import date

import pytest

APRIL_2, FEBRUARY_4 = date(2025, 4, 2), date(2025, 2, 4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("content", "values"),
    [
        ("a,v\n28/03/2025,02/04/2025\n", [APRIL_2]),
        ("v,a\n02/04/2025,3/28/2025 10:00\n", [FEBRUARY_4]),
        ("v;a\n02.04.2025;-17,22\n", [APRIL_2]),
        ("v;a\n02.04.25;17,22 EUR\n", [APRIL_2]),
        ("v;a;b\n02.04.2025;-17,22;03.28.2025\n", [FEBRUARY_4]),
        ("v;a\n1.234;2,50\n56;3\n", [56, 1234]),
        ("v;a\n1,234;2,50\n", [1.234]),
        ('v,a\n"1,234",2.50\n', [1234]),
        ("v;a\n1.234;2.50\n", [1.234]),
        ('v,a\n1.234,"2,50 €"\n', [1234]),
        ('v,a\n1.234,"R$ 1.200,75"\n', [1234]),
        ('v,a\n1.234,"12,5 %"\n', [1234]),
        ('v,a\n1.234,"2,05"\n7,k.A.\n', [7, 1234]),
        ('v,a\n"1,234","$1,200.50"\n', [1234]),
        ('v,a\n1.234,"5,- €"\n', [1234]),
        ("v,a\n1.234,1.200.000 €\n", [1234]),
        ('v,a\n1.234,"10,20"\n2.345,"10,20,30"\n', [1.234, 2.345]),
        ('v,a\n1.234,"Rooms 1,2"\n', [1.234]),
        ("v,a\n1.234,x\n12.500,y\n56,z\n", [1.234, 12.5, 56]),
        ('v,a,b\n1.234,"Cola 0,5 l",2.50\n', [1.234]),
        ('v,a\n1.234,"-17,22"\n', [1234]),
        ("v,a\n2.000,x\n15.000,y\n", [2, 15]),
    ],
)
def test_other_columns_settle_an_ambiguous_value(project, content, values):
    project.loads(content)
    assert sorted(project.column("v")) == values


@pytest.mark.parametrize(
    "content",
    [
        "a,b,v\n28/03/2025,03/28/2025,02/04/2025\n",
        "a,v\n28.03.2025,02/04/2025\n",
        "a;v\n17,22;02/04/2025\n",
        "a;b;v\n2,50;2.50;1.234\n",
        "a,v\n28.03.2025,1.234\n",
        'a,v\n"Rechnung 4711 über 12,50 EUR vom 3. Mai",1.234\n',
        "a,v\nx,2.000\ny,750\n",
        'a,v\n"1,2",1.234\n3,2.345\n',
        'a,v\n"1,2","1,234"\n',
        'a,v\n"10,20",1.234\nnone,2.345\n',
        "a\tv\n1,2\t1.234\n2,4\t2.345\n",
        'a,v\n"Cola 0,5 l",1.234\n',
        'a,v\n"2,50 €",1.234\nplease call,2.345\nleft at the door,3.456\n',
        "a;v\n1.1;1,234\n1.2;2,345\n",
        "a;v\n10.2025;1.234\n",
        "a;v\nRohr 1.5 m;1,234\n",
        "a\tv\nRechnung 4711 über 12,50 EUR vom 3. Mai\t1.234\n",
    ],
)
def test_conflicting_or_unrelated_evidence_settles_nothing(project, content):
    message = project.refuses(content)
    assert "column v" in message and "locale" in message


@pytest.mark.parametrize("text", ["1,2", "2,50 €"])
def test_a_list_or_a_displayed_price_in_xml_makes_no_thousands(project, text):
    record = f"<i><a>{text}</a><v>1.234</v></i>"
    assert "locale" in project.refuses({"a.xml": f"<r>{record}{record}</r>"})


def test_a_list_in_an_earlier_file_settles_nothing(project):
    project.loads({"a.csv": 'a,v\n"1,2",\n'})
    assert "locale" in project.refuses({"b.csv": 'a,v\n3,"1,234"\n'})


def test_fields_of_a_document_settle_each_other(project):
    project.loads({"a.json": '[{"id": 1, "order": {"placed": "03/28/2025"}, "v": "02/04/2025"}]'})
    assert project.column("v") == [FEBRUARY_4]


def test_a_column_that_earlier_files_settled_settles_a_new_one(project):
    project.loads({"a.csv": "a,v\n03/28/2025,\n"})
    project.loads({"b.csv": "a,v\n01/04/2025,02/04/2025\n"})
    assert FEBRUARY_4 in project.column("v")


def test_a_column_keeps_its_order_unless_another_one_changes(project):
    project.loads({"a.csv": "a,b,v\n28/03/2025,03/28/2025,03/28/2025\n"})
    project.loads({"b.csv": "a,b,v\n29/03/2025,,02/04/2025\n"})
    assert FEBRUARY_4 in project.column("v")
    assert "disagree" in project.refuses({"c.csv": "a,b,v\n,29/03/2025,02/04/2025\n"})


@pytest.mark.parametrize("rows", ["2.000,1\n750,1\n", "2.000,1\n", "1.234,1\n", "2.000,2.50\n"])
def test_points_among_stored_whole_numbers_need_a_locale(project, rows):
    project.loads({"a.csv": "v,a\n234,1\n", "b.csv": "v,a\n235,1\n"})
    assert "locale" in project.refuses({"c.csv": f"v,a\n{rows}"})


def test_decimal_commas_make_thousands_among_stored_whole_numbers(project):
    project.loads({"a.csv": "v;a\n234;1,50\n"})
    project.loads({"b.csv": "v;a\n2.000;3\n2.500;4\n"})
    assert (project.types()["v"], project.rows("v")) == ("long", [(234,), (2000,), (2500,)])


@pytest.mark.slow
def test_a_settled_column_survives_the_erasure_of_its_evidence(project):
    project.loads("id,a,v\nann,03/28/2025,01/01/2025\nbob,01/01/2025,02/04/2025\n")
    project.dsp("erase", "d", "--where", "id = 'ann'", "--yes")
    project.dsp("reload", "d", "--yes")
    assert project.column("v") == [FEBRUARY_4]


@pytest.mark.parametrize(
    "content",
    [
        "a\ttag_ids\nx\t3,1\ny\t7\n",
        "a;product_ids;price\nx;10,20;2,50\n",
        "a\tv\n2.50\t3,1\n3.75\t10,20\n",
        "a;v\nx;10\ny;20\nz;10,20\n",
        "a;v\nx;1\ny;3,1\nz;2\nu;3\nw;2,3\n",
        "a;v\n1,2,4;3,1\n2;4\n",
        "a\tv\n2.50\t101\n1.25\t102\n3.10\t101,102\n",
    ],
)
def test_what_may_be_a_list_of_ids_is_no_number(project, content):
    assert "a list of ids" in project.refuses(content)


@pytest.mark.parametrize(
    ("content", "values"),
    [
        ("a;v\nx;3,1\ny;10,20\n", [3.1, 10.2]),
        ("a;v\nx;1\ny;1,5\nz;2,5\nu;2\nw;5\n", [1, 1.5, 2, 2.5, 5]),
        ("a;v\nx;1\ny;1,3\nz;2,7\nu;2\nw;3\n", [1, 1.3, 2, 2.7, 3]),
        ("a;v\n48.137;10,20\n52.52;11,90\n50.11;12,99\n", [10.2, 11.9, 12.99]),
        ("a;v\n2,05;10\n3;20\n4;10,20\n", [10, 10.2, 20]),
        ("a\tv\n2.50\t0,3\n", [0.3]),
    ],
)
def test_ordinary_decimal_commas_are_numbers(project, content, values):
    project.loads(content)
    assert sorted(project.column("v")) == values


def test_stored_ids_do_not_widen_to_take_a_list(project):
    project.loads({"a.csv": "a;tag_ids\nx;3\n"})
    later = {"b.csv": "a;tag_ids\n" + "y;4\n" * 5000 + "z;10,20\n"}
    assert "line 5002, column tag_ids" in project.refuses(later)
    project.declare(columns={"tag_ids": {"type": "string"}})
    project.loads(later)
    assert set(project.column("tag_ids")) == {"3", "4", "10,20"}
