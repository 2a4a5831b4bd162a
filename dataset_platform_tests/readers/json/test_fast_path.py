"""The fast path for JSON records gives the same result as the general path."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dataset_platform.config.models.source import Format
from dataset_platform.errors import Rejected
from dataset_platform.readers import formats, text_file
from dataset_platform.readers.byte_source import byte_sources
from dataset_platform.readers.json import large_array, reader, template
from dataset_platform.readers.json.codec import encode_json
from dataset_platform.readers.parsed_file import JsonContainers, JsonScalars
from dataset_platform_tests.projects import Sandbox

FILES = 120
KEYS = ["a", "b", "ab", "é.(", "a b", "{", "x:y", "n$1", "東京"]
ODD_KEYS = ["", ",", "}", "a,", "a, ", ": ", "\\u0061", 'a\\"', "a"]
TEXT = [*"a1,:{}[] é😀\u2028\ufeff\x7f", ", ", "null", '\\"', "\\\\", "\\n", "\\/", '\\"b\\":', "\\u0000", "\\uFFFF"]
NUMBERS = ["0", "-0", "12", "1.50", "1.234", "-1E+5", "2e-7", "123456789012345678901234567890", "NaN"]
ODD_VALUES = ["01", "1.", "+1", "tru", "[1]", '{"a":1}', "{}", '"\\ud83d"', '"\\x"', '"\t"', '"a"b"', "-Infinity", " 1"]
ODD_LINES = [" ", "{}", "[1]", "5", "null", '{"id":1', '{"id":1}}', '{"id":1}{"id":2}', '{"id":1}\r{"id":2}']
VALUE_FAMILIES = [
    st.lists(st.sampled_from([*TEXT, "\\ud83d\\uDE00"]), max_size=4).map(lambda parts: f'"{"".join(parts)}"'),
    st.sampled_from(NUMBERS),
    st.sampled_from(["true", "false"]),
    st.sampled_from(['"2025-03-04"', '"12"', "12", '"-"', "true", '"true"']),
    st.just("null"),
]


def arrays(values):
    return st.lists(values, max_size=3).map(lambda items: f"[{','.join(items)}]")


def objects(first, second):
    members = st.tuples(first.map('"a":{}'.format) | st.just(""), second.map('"id": {}'.format) | st.just(""))
    return members.map(lambda pair: "{" + ",".join(filter(None, pair)) + "}") | st.just("null")


TEXTS, NUMERALS, BOOLEANS, MIXED, _ = VALUE_FAMILIES
VALUE_FAMILIES += [
    arrays(NUMERALS),
    arrays(MIXED),
    arrays(arrays(st.sampled_from(["1", "22"]))),
    objects(NUMERALS, TEXTS),
    objects(arrays(BOOLEANS), MIXED),
    arrays(objects(TEXTS, NUMERALS)),
]


@st.composite
def json_lines(draw, keys):
    """Records in one style. A third of the files also have a few irregular keys, values or lines."""

    def one_in(count):
        return draw(st.sampled_from(range(count))) == count - 1

    comma = draw(st.sampled_from([",", ", "]))
    colon = draw(st.sampled_from([":", ": "]))
    line_end = draw(st.sampled_from(["\n", "\r\n"]))
    is_irregular = one_in(3)
    omits_keys = draw(st.booleans())
    families = {key: draw(st.sampled_from(VALUE_FAMILIES)) for key in draw(keys)}
    lines = []
    for number in range(draw(st.integers(1, 30))):
        members = [("id", str(number))]
        for key, family in families.items():
            if omits_keys and one_in(5):
                continue
            value = "null" if one_in(10) else draw(family)
            if is_irregular and one_in(50):
                value = draw(st.sampled_from(ODD_VALUES))
            members.append((draw(st.sampled_from(ODD_KEYS)) if is_irregular and one_in(50) else key, value))
        if is_irregular and one_in(50):
            members = draw(st.permutations(members))
        lines.append("{" + comma.join(f'"{key}"{colon}{value}' for key, value in members) + "}")
        if one_in(20):
            lines.append(draw(st.sampled_from(ODD_LINES)) if is_irregular else "")
    return line_end.join(lines) + draw(st.sampled_from(["", line_end]))


@pytest.fixture(autouse=True)
def fast_path_for_short_chunks(monkeypatch):
    monkeypatch.setattr(template, "MIN_CHUNK_BYTES", 0)


def read(path):
    """Everything that the reader gives, and whether any of it took the fast path."""
    try:
        parsed_file = formats.read_file(byte_sources(path, Format())[0], Format())
        chunks = list(parsed_file.chunks())
    except Rejected as rejection:
        return [(finding.reason, finding.line, finding.fix) for finding in rejection.findings], False
    rows = []
    for chunk in chunks:
        rows += zip(chunk.lines, *(map(encode_json, cells) for cells in chunk.columns), strict=True)
    malformed = [row for chunk in chunks for row in chunk.malformed]
    took_fast_path = any(isinstance(cells, JsonScalars | JsonContainers) for chunk in chunks for cells in chunk.columns)
    schema = (parsed_file.headers, parsed_file.shapes)
    return (schema, parsed_file.dialect, parsed_file.notes, rows, malformed), took_fast_path


@pytest.mark.slow
def test_json_lines_read_the_same_on_both_paths(tmp_path, monkeypatch):
    path = tmp_path / "a.jsonl"
    took_fast_path = []

    @settings(max_examples=FILES)
    @given(json_lines(st.lists(st.sampled_from(KEYS), max_size=4, unique=True)), st.sampled_from([240, 2**20]))
    def compare(text, chunk_size):
        path.write_bytes(text.encode())
        monkeypatch.setattr(text_file, "CHUNK_SIZE", chunk_size)
        monkeypatch.setattr(reader, "MAX_CHUNK_CHARACTERS", chunk_size // 4)
        monkeypatch.setenv("DSP_FAST_PATHS", "off")
        expected, is_fast = read(path)
        assert not is_fast
        monkeypatch.delenv("DSP_FAST_PATHS")
        actual, is_fast = read(path)
        assert actual == expected
        took_fast_path.append(is_fast)

    compare()
    assert sum(took_fast_path) > FILES * 0.5


@pytest.mark.slow
@pytest.mark.parametrize(
    "frame", ["[%s]", '\ufeff {"n": [1], "data": [\n%s\n], "next": null}\n', '{"data":[%s],"b":[{}]}']
)
def test_a_streamed_array_reads_like_a_whole_document(tmp_path, monkeypatch, frame):
    path = tmp_path / "a.json"
    monkeypatch.setattr(text_file, "CHUNK_SIZE", 300)
    took_fast_path = []

    @settings(max_examples=50)
    @given(json_lines(st.lists(st.sampled_from(KEYS), max_size=4, unique=True)), st.sampled_from([",", ",\n  "]))
    def compare(text, comma):
        path.write_bytes((frame % comma.join(filter(None, text.replace("\r", "").split("\n")))).encode())
        monkeypatch.setattr(large_array, "MIN_DOCUMENT_CHARACTERS", 10**6)
        expected, _ = read(path)
        monkeypatch.setattr(large_array, "MIN_DOCUMENT_CHARACTERS", 30)
        actual, is_fast = read(path)
        assert actual == expected
        took_fast_path.append(is_fast)

    compare()
    assert sum(took_fast_path) > 10 or '"b"' in frame


RECORDS = ",".join(f'{{"id":{number}}}' for number in range(200))


@pytest.mark.parametrize(
    ("text", "path", "row_count", "is_streamed"),
    [
        ('{"data":[%s]} {"data":[{"id":7}]}', "$.data[*]", 201, False),
        ('{"id":1,"parts":[%s]} {"id":2,"parts":[]}', None, 2, False),
        ('[%s] {"id":7}', None, 201, False),
        ('[%s] [{"id":7}]', None, 201, True),
        ('{"a":[{"b":1}],"result":{"n":1,"items":[%s],"next":null},"z":{}}', "$.result.items[*]", 200, True),
        ('{"a":{"b c":[%s]},"ab":[]}', "$.a['b c']", 200, True),
        ('{"a":{"b":[%s]}}', "$.a[*]", 1, False),
    ],
)
@pytest.mark.parametrize("chunk_size", [200, 2**20])
def test_a_long_array_loads_as_if_parsed_whole(project, monkeypatch, text, path, row_count, is_streamed, chunk_size):
    monkeypatch.setattr(text_file, "CHUNK_SIZE", chunk_size)
    results = []
    for dataset, min_characters in (("whole", 10**6), ("streamed", 50)):
        monkeypatch.setattr(large_array, "MIN_DOCUMENT_CHARACTERS", min_characters)
        if is_streamed and dataset == "streamed":
            monkeypatch.setattr(reader, "MAX_DOCUMENT_BYTES", 100)
        sandbox = project.other(dataset)
        sandbox.reads_as(path=path)
        report = sandbox.load({"a.json": text % RECORDS})
        results.append((report.rows.read, sandbox.rows(), report.files[0].notes, report.files[0].errors))
    assert results[1] == results[0]
    assert results[0][0] == row_count


def test_a_document_over_the_limit_is_refused_without_parsing_it(project, monkeypatch):
    monkeypatch.setattr(large_array, "MIN_DOCUMENT_CHARACTERS", 50)
    monkeypatch.setattr(large_array, "_MAX_ARRAY_START", 100)
    monkeypatch.setattr(reader, "MAX_DOCUMENT_BYTES", 1_000)
    assert "more than 1,000 bytes" in project.refuses({"a.json": f'{{"a":{{"b":[{RECORDS},oops]}}}}'})


@pytest.mark.slow
@pytest.mark.parametrize(
    "dataset",
    [
        {},
        {"source": {"format": {"null_values": ["-", "12"], "skip_rows": 1}}},
        {"columns": {"a": {"type": "long"}, "b": {"type": "array<long>"}}, "load": {"on_invalid": "quarantine"}},
        {"columns": {"a": {"type": "long"}}},
        {"columns": {"a": {"prepare": ["trim"]}, "b": {"type": "string", "prepare": ["trim"]}}},
    ],
)
def test_json_lines_load_the_same_on_both_paths(tmp_path_factory, monkeypatch, dataset):
    monkeypatch.setattr(text_file, "CHUNK_SIZE", 400)
    monkeypatch.setattr(reader, "MAX_CHUNK_CHARACTERS", 100)

    def load(text, switch):
        monkeypatch.setenv("DSP_FAST_PATHS", switch)
        project = Sandbox(tmp_path_factory.mktemp("json") / "project")
        project.declare(**dataset)
        report = project.load({"a.jsonl": text})
        errors = [error.message for error in report.all_errors()]
        assert not any("unexpected " in error.lower() for error in errors)
        quarantined = project.dataset.rejects().select("line", "column", "value", "reason", "row").collect().rows()
        return repr((report.status, report.rows, errors, project.types(), project.rows(), quarantined))

    @settings(max_examples=6)
    @given(json_lines(st.just(["a", "b", "c"])))
    def compare(text):
        assert load(text, "on") == load(text, "off")

    compare()


@pytest.mark.parametrize(("name", "frame", "separator"), [("b.jsonl", "%s", "\n"), ("b.json", "[%s]", ",")])
def test_a_key_that_comes_late_in_a_later_file_is_reported_as_new(project, monkeypatch, name, frame, separator):
    monkeypatch.setattr(text_file, "CHUNK_SIZE", 100)
    monkeypatch.setattr(large_array, "MIN_DOCUMENT_CHARACTERS", 50)
    project.loads({"a.jsonl": '{"id":0}'})
    report = project.loads({name: frame % f'{RECORDS},{{"late":1}}'.replace(",", separator)})
    assert [(change.kind, change.column) for change in report.files[0].schema_changes] == [("new", "late")]
