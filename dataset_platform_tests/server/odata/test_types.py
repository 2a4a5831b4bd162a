import json
from datetime import UTC, date, datetime
from decimal import Decimal

import polars as pl
import pytest

from dataset_platform_tests.server.odata.reading import get, key_of, metadata, reader, rows

TEXT = 'a"\\\n\x00é😀}'
POWER_QUERY = "application/json;odata.metadata=minimal;q=1.0,application/atom+xml;q=0.8,text/plain;q=0.7"


def test_every_type_arrives_exactly_and_is_declared(project):
    inner = pl.Struct({"*": pl.Int64, "a b": pl.List(pl.Float64), "a_b": pl.Binary})
    table = {
        "text": (TEXT, pl.String, "Edm.String", TEXT),
        "small": (1, pl.Int32, "Edm.Int32", 1),
        "big": (2**63 - 1, pl.Int64, "Edm.Int64", 2**63 - 1),
        "single": (0.1, pl.Float32, "Edm.Single", Decimal("0.1")),
        "double": (float("-inf"), pl.Float64, "Edm.Double", "-INF"),
        "exact": (Decimal("1e-18"), pl.Decimal(38, 18), "Edm.Decimal", Decimal("1e-18")),
        "ok": (True, pl.Boolean, "Edm.Boolean", True),
        "day": (date(1, 2, 3), pl.Date, "Edm.Date", "0001-02-03"),
        "naive": (datetime(2025, 1, 2, 3, 4, 5, 6), pl.Datetime, "Edm.DateTimeOffset", "2025-01-02T03:04:05.000006Z"),
        "at": (datetime(2025, 1, 2, tzinfo=UTC), None, "Edm.DateTimeOffset", "2025-01-02T00:00:00Z"),
        "raw": (b"\xfb\xff", pl.Binary, "Edm.Binary", "-_8="),
        "words": ([TEXT, None], pl.List(pl.String), "Collection(Edm.String)", [TEXT, None]),
        "grid": ([[1], []], None, "Collection(DatasetPlatform.grid_type)", [{"value": [1]}, {"value": []}]),
        "map": (
            {1: "a"},
            pl.Map(pl.Int32, pl.String),
            "Collection(DatasetPlatform.map_type)",
            [{"key": 1, "value": "a"}],
        ),
        "items": (
            [{"*": 1, "a b": [float("nan"), float("inf")], "a_b": None}, None],
            pl.List(inner),
            "Collection(DatasetPlatform.items_type)",
            [{"_": 1, "a_b_2": ["NaN", "INF"], "a_b": None}, None],
        ),
        "nothing": (None, pl.Null, "Edm.String", None),
    }
    project.loads(pl.DataFrame([pl.Series(name, [each[0], None], each[1]) for name, each in table.items()]))
    client = reader(project)

    answer = get(client, accept=POWER_QUERY)
    assert answer.headers["content-type"] == "application/json;odata.metadata=minimal"
    assert answer.text.startswith('{"@odata.context":"http://testserver/odata/d/$metadata#d"')
    assert "0.000000000000000001" in answer.text
    full, empty = json.loads(answer.text, parse_float=Decimal)["value"]
    assert full == {name: each[3] for name, each in table.items()} | {"_row": 1}
    assert empty == {name: [] if "Collection" in each[2] else None for name, each in table.items()} | {"_row": 2}

    answer = get(client, accept="application/json;IEEE754Compatible=true", count="true")
    first = answer.json()["value"][0]
    assert "IEEE754Compatible=true" in answer.headers["content-type"] and answer.json()["@odata.count"] == "2"
    assert (first["big"], first["exact"], first["small"]) == (str(2**63 - 1), "0.000000000000000001", 1)
    assert first["items"][0]["_"] == "1"

    document = metadata(client)
    declared = {each.get("Name"): each for each in document.iterfind(".//{*}EntityType/{*}Property")}
    assert {name: declared[name].get("Type") for name in table} == {name: each[2] for name, each in table.items()}
    assert (declared["exact"].get("Scale"), declared["_row"].get("Nullable")) == ("18", "false")
    members = {each.get("Name"): [p.get("Name") for p in each] for each in document.iterfind(".//{*}ComplexType")}
    assert members == {"grid_type": ["value"], "map_type": ["key", "value"], "items_type": ["_", "a_b_2", "a_b"]}


def test_outside_systems_see_the_label_and_valid_names(project):
    words = '<b> & "]]>\n\x01'
    project.declare(external_label="2025 Ventes & <été>", description=words)
    project.loads("2024,名前\n1,a\n")
    client = reader(project)
    (entity_set,) = client.get("/odata/d").json()["value"]
    assert (entity_set["name"], entity_set["title"]) == ("_2025_Ventes____été_", "2025 Ventes & <été>")
    found = rows(client, path=entity_set["url"], filter="_2024 eq 1 and 名前 eq 'a'")
    assert found == [{"_2024": 1, "名前": "a", "_row": 1}]
    declared = metadata(client).find(".//{*}EntitySet")
    assert (declared.get("Name"), declared[0].get("String")) == (entity_set["name"], words.replace("\x01", "\ufffd"))


@pytest.mark.parametrize(
    ("content", "key"),
    [("id,a\n1,x\n2,x\n", "id"), ("id,a\n1,x\n1,y\n", "_row"), ("id,a\n1,x\n,y\n", "_row"), ("id\n1.5\n", "_row")],
)
def test_a_key_is_declared_only_if_the_rows_bear_it_out(project, content, key):
    project.loads(content)
    project.declare(load={"key": ["id"]})
    assert key_of(reader(project)) == [key]


def test_a_row_whose_key_is_not_selected_has_an_id(project):
    project.declare(load={"key": ["id"], "mode": "history", "updated_at": "at"})
    project.loads("id,at,a\nO'B /%,2025-01-01,1\nO'B /%,2025-01-02,2\n")
    client = reader(project)
    page = get(client, select="a", orderby="a").json()
    assert key_of(client) == ["id", "valid_from"] and page["@odata.context"].endswith("#d(a)")
    address = "http://testserver/odata/d/d(id='O''B%20%2F%25',valid_from=2025-01-01T00%3A00%3A00Z)"
    assert page["value"][0] == {"@odata.id": address, "a": 1}
    bare = get(client, select="a", orderby="a", format="application/json;odata.metadata=none")
    assert bare.json() == {"value": [{"a": 1}, {"a": 2}]}


def test_before_its_first_load_a_dataset_has_its_declared_columns(project):
    project.declare(columns={"id": {"type": "long", "unique": True}, "a": {}})
    client = reader(project)
    assert key_of(client) == ["id"]
    assert rows(client, filter="a eq 'x'", orderby="id") == [] and get(client, "d/$count").text == "0"


def test_a_column_without_a_value_yet_is_null_whatever_its_name(project):
    project.loads("id,self\n1,\n")
    assert rows(reader(project)) == [{"id": 1, "self": None, "_row": 1}]
