import pytest


def file_of(number, value):
    """One record with the value `v`: XML if it starts with a tag, and otherwise JSON."""
    if value.startswith("<"):
        return {f"{number}.xml": f"<rows><row><id>{number}</id>{value}</row></rows>"}
    return {f"{number}.json": f'[{{"id": {number}, "v": {value}}}]'}


DRIFTS = [
    ("<v>1</v>", "<v>2</v><v>2.5</v>", [[1], [2, 2.5]]),
    ("<v><a>x</a></v>", "<v><a>y</a><a>z</a></v>", [{"a": ["x"]}, {"a": ["y", "z"]}]),
    ("<v><a>x</a></v>", "<v><a>y</a></v><v><a>z</a><a>w</a></v>", [[{"a": ["x"]}], [{"a": ["y"]}, {"a": ["z", "w"]}]]),
    ("<v>1</v>", '<v u="kg">2.5</v>', [{"text": 1, "u": None}, {"text": 2.5, "u": "kg"}]),
    (
        "<v>x</v>",
        '<v u="a">y</v><v>z</v>',
        [[{"text": "x", "u": None}], [{"text": "y", "u": "a"}, {"text": "z", "u": None}]],
    ),
    ('<v u="a"/>', "<v>y</v>", [{"u": "a", "text": None}, {"u": None, "text": "y"}]),
    ('{"a": [1]}', '{"a": [1.5]}', [{"a": [1]}, {"a": [1.5]}]),
    ('{"a": {"b": 1}}', '{"a": []}', [{"a": {"b": 1}}, {"a": None}]),
    ('{"a": []}', '{"a": {"b": 1}}', [{"a": None}, {"a": {"b": 1}}]),
    ("[]", '{"b": 1}', [None, {"b": 1}]),
    ("[1]", "{}", [[1], []]),
]


@pytest.mark.slow
@pytest.mark.parametrize(("first", "second", "expected"), DRIFTS)
def test_nested_values_drift_and_undo_takes_it_back(project, first, second, expected):
    project.loads(file_of(1, first))
    before = project.types(), project.rows()
    project.loads(file_of(2, second))
    assert project.frame().sort("id")["v"].to_list() == expected
    project.dataset.undo()
    assert (project.types(), project.rows()) == before


@pytest.mark.slow
@pytest.mark.parametrize(("first", "second"), [drift[:2] for drift in DRIFTS])
def test_nested_values_do_not_drift_without_widening(project, first, second):
    project.declare(load={"widen": False})
    project.loads(file_of(1, first))
    project.refuses(file_of(2, second))


@pytest.mark.parametrize(
    ("declared", "first", "second"),
    [("long", "<v>1</v>", "<v>1</v><v>2</v>"), ("long", "<v>1</v>", '<v u="a">1</v>'), ("struct<a:long>", "{}", "[]")],
)
def test_a_declared_type_does_not_drift(project, declared, first, second):
    project.declare(columns={"v": {"type": declared}})
    project.loads(file_of(1, first))
    assert "columns.v.type" in project.refuses(file_of(2, second))


def test_a_child_may_stop_repeating_lose_its_attribute_or_be_blank(project):
    for number, value in enumerate(['<v u="a">1</v><v>2</v>', "<v>3</v>", "<v>\n</v>"]):
        project.loads(file_of(number, value))
    assert project.frame().sort("id")["v"].to_list()[1:] == [[{"text": 3, "u": None}], None]


def test_empty_lists_and_objects_mix_in_one_file(project):
    project.loads({"a.json": '[{"o": [], "l": {}}, {"o": {"a": 1}, "l": [1]}]'})
    assert project.frame().select("o", "l").rows() == [(None, []), ({"a": 1}, [1])]


@pytest.mark.parametrize(
    ("first", "second"), [("[null]", '{"a": 1}'), ('{"a": 1}', "[1]"), ("<v>1</v>", '<v u="a">x</v>')]
)
def test_a_drift_that_would_change_a_value_is_rejected(project, first, second):
    project.loads(file_of(1, first))
    project.refuses(file_of(2, second))


def test_a_key_does_not_become_nested(project):
    project.declare(load={"mode": "upsert", "key": ["v"]})
    project.loads(file_of(1, "<v>1</v>"))
    project.refuses(file_of(2, '<v u="a">1</v>'))
