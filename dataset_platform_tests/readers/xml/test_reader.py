from datetime import date

import pytest

from dataset_platform.readers.xml import reader

XSI = 'xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"'


@pytest.mark.parametrize(
    ("content", "path"),
    [
        ('\n<?xml version="1.0"?><a><r id="1"/><!-- x --><r><id> 2 </id></r></a>', None),
        ('<n:a xmlns:n="urn:x"><n:r><n:id>1</n:id></n:r><n:r><n:id><![CDATA[2]]></n:id></n:r></n:a>', "n:a/n:r"),
        ('<a xmlns="urn:x"><head id="9"/><b><r id="1"/></b><b><r id="2"/></b></a>', "/a/b/r"),
        ('<a><r id="1"/><b><r id="2"/></b></a>', "//r"),
        ('<a><x id="1"/><y id="2"/></a>', "a/*"),
        ("<a><id>1</id><id>2</id></a>", None),
        ('<?xml version="1.0" encoding="UTF-16"?><a><r id="1"/><r id="2"/></a>'.encode("utf-16"), None),
        ('<!DOCTYPE a SYSTEM "absent.dtd"><a><r id="1"/><r id="2"/></a>', None),
    ],
)
def test_records_are_found(project, content, path):
    project.reads_as(path=path)
    project.loads({"a.xml": content})
    assert (list(project.types()), project.rows()) == (["id"], [(1,), (2,)])


def test_attributes_children_and_repeats_become_nested_columns(project, monkeypatch):
    monkeypatch.setattr(reader, "CHUNK_BYTES", 1)
    first = (
        '<r id="1" zip="a"><zip>01000</zip><d:day>2025-01-31</d:day><tag>x</tag><price>5</price>'
        f'<note>a <b>b</b> &amp; c</note><gone xsi:nil="true"/></r>{" " * 70_000}'
    )
    second = '<r id="2"><zip/><tag>y</tag><tag>z</tag><price unit="EUR">6.5</price><gone>3</gone></r>'
    project.loads({"a.xml": f'<a {XSI} xmlns:d="urn:d">{first}{second}</a>'})
    assert project.frame().drop("_batch").sort("id").to_dict(as_series=False) == {
        "id": [1, 2],
        "zip_attribute": ["a", None],
        "zip": ["01000", None],
        "d_day": [date(2025, 1, 31), None],
        "tag": [["x"], ["y", "z"]],
        "price": [{"text": 5, "unit": None}, {"text": 6.5, "unit": "EUR"}],
        "note": ["a <b>b</b> &amp; c", None],
        "gone": [None, 3],
    }


def test_without_widening_a_child_that_starts_to_repeat_needs_its_array_declared(project):
    project.declare(load={"widen": False})
    project.loads({"a.xml": '<a><r id="1"><tag>x</tag></r></a>'})
    later = {"b.xml": '<a><r id="2"><tag>y</tag><tag>z</tag></r></a>'}
    assert "columns.tag.type" in project.refuses(later)
    project.declare(columns={"tag": {"type": "array<string>"}})
    project.loads(later)
    project.loads({"c.xml": '<a><r id="3"><tag>w</tag></r></a>'})
    assert project.rows() == [(1, ["x"]), (2, ["y", "z"]), (3, ["w"])]


def test_one_record_with_many_lines_is_still_one_record(project):
    assert project.loads({"a.xml": '<a><order><id>1</id><line n="1"/><line n="2"/></order></a>'}).rows.inserted == 1


def test_entities_are_neither_expanded_nor_fetched(project):
    secret = project.write("secret.txt", "hunter2")
    laughs = '<!ENTITY e0 "ha">' + "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))
    for declarations, use in ((f'<!ENTITY x SYSTEM "{secret.as_uri()}">', "&x;"), (laughs, "&e9;")):
        message = project.refuses({"a.xml": f"<!DOCTYPE a [{declarations}]><a><r><v>{use}</v></r></a>"})
        assert "entities" in message
        assert "hunter2" not in message
    outside = project.write("outside.dtd", '<!ENTITY x "hunter2">').as_uri()
    for record in ("<r><v>&x;</v></r>", '<r v="a&x;"/>'):
        assert "entities" in project.refuses({"a.xml": f'<!DOCTYPE a SYSTEM "{outside}"><a>{record}</a>'})
    broken = project.write("broken.dtd", "<!not a DTD").as_uri()  # reading it would be an error
    project.loads({"a.xml": f'<!DOCTYPE a SYSTEM "{broken}"><a><r v="1"/></a>'})


@pytest.mark.parametrize(
    ("content", "path", "words"),
    [
        ('<a>\n<r id="1">\n</a>', None, ["line 3", "well-formed"]),
        ('<a><r id="1"/><r id="2"/>', None, ["well-formed"]),
        ('<a><rs><r id="1"/><r id="2"/></rs><qs><q n="2"/></qs></a>', None, ["source.format.path", "such as a/rs/r"]),
        ('<a><r id="1"/></a>', "a/row", ["no element at", "a/r"]),
        ('<a><day n="1"/></a>', "day/r", ["no element at"]),
        ('<a><r id="é"/></a>'.encode("cp1252"), None, ["source.format.encoding"]),
        pytest.param("<a>" * 300 + "</a>" * 300, None, ["200 levels"], id="deep"),
        pytest.param(f"<a><r><v>{'x' * 10_000_001}</v></r></a>", None, ["10,000,000"], id="long"),
    ],
)
def test_what_cannot_be_read_is_rejected(project, content, path, words):
    project.reads_as(path=path)
    message = project.refuses({"a.xml": content})
    assert all(word in message for word in words), message


def test_an_explicit_encoding_and_an_empty_list_are_accepted(project):
    project.reads_as(encoding="windows_1252", path="a/rs/r")
    project.loads({"a.xml": '<a><rs><r v="é€"/></rs></a>'.encode("cp1252")})
    assert project.loads({"b.xml": "<a><rs/></a>"}).rows.read == 0
    assert project.rows() == [("é€",)]
