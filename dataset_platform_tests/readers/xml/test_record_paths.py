import pytest

from dataset_platform.readers.xml import reader

ONE = "<item><id>1</id><v>a</v></item>"
TWO = f"{ONE}<item><id>2</id><v>b</v></item>"
WRAPPERS = [
    "<export><sender><name>x</name></sender><day>1</day><rows>{}</rows></export>",
    "<export><header><by>x</by></header>{}</export>",
    "<export><items>{}</items></export>",
    '<export day="1"><a><b><list count="2">{}</list></b></a></export>',
    "<export><header><id>7</id><p k='1'/><p k='2'/></header><items>{}</items><trailer><n>2</n></trailer></export>",
    "<Export><Kopf><Absender>x</Absender></Kopf><Daten>{}</Daten></Export>",
    "<export><count>2</count><items>{}</items></export>",
    "<export><items><count>2</count>{}</items></export>",
    "<root><export><meta><by>x</by></meta><items>{}</items></export></root>",
    "<s:Envelope xmlns:s='urn:s'><s:Header/><s:Body><Get><Result>{}</Result></Get></s:Body></s:Envelope>",
]


@pytest.mark.slow
@pytest.mark.parametrize("document", WRAPPERS)
def test_records_in_wrappers_are_found_whether_two_one_or_none(project, document):
    for name, records in (("a", ONE), ("b", TWO), ("c", "")):
        project.loads({f"{name}.xml": document.format(records)})
    assert sorted(project.rows()) == [(1, "a"), (1, "a"), (2, "b")]


@pytest.mark.parametrize(
    "document",
    [
        "<export><header><by>x</by></header>{}</export>",
        "<export><sender><name>x</name></sender><day>2025-01-31</day>{}</export>",
        "<rss version='2.0'><channel><title>x</title><image><url>y</url></image>{}</channel></rss>",
        "<response><result><ok>1</ok><page>1</page><items>{}</items></result></response>",
    ],
)
def test_what_stands_beside_the_records_is_skipped_with_a_note(project, document):
    report = project.loads({"a.xml": document.format(TWO)})
    assert "skipped" in str(report.files[0].notes)
    project.loads({"b.xml": document.format(ONE)})
    assert sorted(project.rows()) == [(1, "a"), (1, "a"), (2, "b")]


@pytest.mark.parametrize(
    "content",
    [
        "<export><orders><order><lines><line n='1'/><line n='2'/></lines></order></orders></export>",
        "<export><order><header><by>x</by></header><lines><line n='1'/><line n='2'/></lines></order></export>",
        "<results><result><day>1</day><line n='1'/><line n='2'/></result></results>",
        "<rows><row><status>x</status><notes/></row></rows>",
        "<job><status>x</status><errors/></job>",
        "<export><order id='1'><line n='1'/><line n='2'/></order></export>",
        "<export><order><day>1</day><who><name>x</name></who><line n='1'/><line n='2'/></order></export>",
    ],
)
def test_one_record_with_a_list_inside_is_no_wrapper(project, content):
    assert project.loads({"a.xml": content}).rows.inserted == 1


@pytest.mark.parametrize("sample_bytes", [2**16, 2**20])
@pytest.mark.parametrize(
    "other",
    [
        "<special><id>3</id><v>c</v></special>",
        "<people><p n='1'/><p n='2'/></people>",
        "<customerInfo><p n='1'/><p n='2'/></customerInfo>",
    ],
)
def test_other_records_are_never_skipped(project, monkeypatch, sample_bytes, other):
    monkeypatch.setattr(reader, "SAMPLE_BYTES", sample_bytes)
    assert "source.format.path" in project.refuses({"a.xml": f"<export>{TWO}{' ' * 200_000}{other}</export>"})


@pytest.mark.slow
def test_a_wrapper_with_the_fields_of_its_records_never_becomes_a_row(project):
    def feed(*titles):
        items = "".join(f"<item><title>{title}</title><link>x</link></item>" for title in titles)
        return f"<rss><channel><title>news</title><link>y</link>{items}</channel></rss>"

    for number, titles in enumerate([("ann", "bob"), ("cy", "di"), ("eve",)]):
        project.loads({f"{number}.xml": feed(*titles)})
    assert "source.format.path" in project.refuses({"empty.xml": feed()})
    project.dsp("erase", "d", "--where", "title in ('ann', 'di')", "--yes")
    project.dsp("reload", "d", "--yes")
    assert project.rows() == [("bob", "x"), ("cy", "x"), ("eve", "x")]


def test_a_known_record_is_found_though_it_is_named_like_a_header(project):
    record = "<OrderStatus><id>1</id><v>a</v></OrderStatus>"
    project.loads({"a.xml": f"<export>{record * 2}</export>"})
    assert project.loads({"b.xml": f"<export><header><by>x</by></header>{record}</export>"}).rows.inserted == 1
    project.refuses({"c.xml": "<export><OrderStatus><other>1</other></OrderStatus></export>"})


def test_a_list_beside_a_count_is_a_wrapper(project):
    orders = TWO.replace("item", "order")
    assert project.loads({"a.xml": f"<export><orders><count>2</count>{orders}</orders></export>"}).rows.inserted == 2


def test_a_document_with_its_own_id_and_a_list_needs_a_path(project):
    file = {"a.xml": f"<order><orderId>7</orderId>{TWO}</order>"}
    assert "order/item, or /order" in project.refuses(file)
    project.reads_as(path="/order")
    assert project.loads(file).rows.inserted == 1
