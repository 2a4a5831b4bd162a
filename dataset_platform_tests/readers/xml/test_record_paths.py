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
    assert project.rows("id", "v") == [(1, "a"), (1, "a"), (2, "b")]


@pytest.mark.parametrize(
    "document",
    [
        "<export><header><by>x</by></header>{}</export>",
        "<rss version='2.0'><channel><title>x</title><image><url>y</url></image>{}</channel></rss>",
        "<export version='2'><items count='2'>{}</items></export>",
    ],
)
def test_what_describes_the_document_is_skipped_with_a_note(project, document):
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
    project.loads({"empty.xml": feed()})
    project.dsp("erase", "d", "--where", "title in ('ann', 'di')", "--yes")
    project.dsp("reload", "d", "--yes")
    assert project.rows() == [("bob", "x"), ("cy", "x"), ("eve", "x")]


@pytest.mark.parametrize(
    ("document", "item"),
    [
        ("<rss><channel><title>t</title><link>l</link><description>d</description>{}</channel></rss>", "item"),
        ("<feed><title>t</title><id>7</id><updated>1</updated><link href='a'/><link href='b'/>{}</feed>", "entry"),
        ("<RDF><channel><title>t</title></channel>{}</RDF>", "item"),
    ],
)
def test_a_feed_may_have_no_items(project, document, item):
    for name, items in (("a", ""), ("b", ONE), ("c", " "), ("d", TWO)):
        project.loads({f"{name}.xml": document.format(items.replace("item", item))})
    assert project.rows() == [(1, "a"), (1, "a"), (2, "b")]


def test_records_get_the_values_of_their_wrappers(project):
    def rates(*days):
        cubes = "".join(
            f"<Cube day='{day}'><Cube c='USD' rate='1.1'/><Cube c='CHF' rate='0.9'/></Cube>" for day in days
        )
        return f"<E bank='ECB'><Sender><name>x</name></Sender><Cube>{cubes}</Cube><base>EUR</base></E>"

    project.loads({"a.xml": rates(1)})
    project.loads({"b.xml": rates(2, 3)})
    assert project.rows("cube_day", "c") == [(day, currency) for day in (1, 2, 3) for currency in ("CHF", "USD")]
    assert project.rows("e_bank", "e_sender", "e_base") == [("ECB", {"name": "x"}, "EUR")] * 6


def test_a_wrapper_s_values_go_by_namespace(project):
    project.loads({"a.xml": f"<r xmlns:a='net' xmlns:b='gross'><a:p>1</a:p><b:p>2</b:p>{TWO}</r>"})
    project.loads({"b.xml": f"<r xmlns:b='net' xmlns:a='gross'><a:p>2</a:p><b:p>1</b:p>{TWO}</r>"})
    assert project.rows("a_r_p", "b_r_p") == [(1, 2)] * 4


def test_a_header_is_loaded_if_its_column_is_declared(project):
    project.declare(columns={"export_header": {}})
    project.loads({"a.xml": f"<export><header><by>x</by></header>{TWO}</export>"})
    assert project.column("export_header") == [{"by": "x"}] * 2


def test_a_dataset_gains_no_column_from_the_attributes_of_the_root(project):
    project.loads({"a.xml": f"<items>{ONE}</items>"})
    assert "day" in str(project.loads({"b.xml": f"<items day='1'>{TWO}</items>"}).files[0].notes)
    assert list(project.types()) == ["id", "v"]


def test_a_value_after_records_that_have_been_read_is_not_lost(project, monkeypatch):
    monkeypatch.setattr(reader, "CHUNK_BYTES", 1)
    assert "path: /export/item" in project.refuses({"a.xml": f"<export>{TWO}<day>1</day></export>"})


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
