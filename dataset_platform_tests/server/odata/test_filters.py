from datetime import UTC, date, datetime
from decimal import Decimal

import polars as pl
import pytest

from dataset_platform_tests.projects import Sandbox
from dataset_platform_tests.server.odata.reading import get, ids, reader, refusal

NAN, INF = float("nan"), float("inf")


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    project = Sandbox(tmp_path_factory.mktemp("filters"))
    columns = {
        "id": [1, 2, 3, 4],
        "n": [-7, 2**53, 2**53 + 1, None],
        "m": [-7, None, 1, None],
        "x": [2.5, NAN, INF, None],
        "single": pl.Series([0.1, 1, 2, None], dtype=pl.Float32),
        "price": pl.Series(
            [Decimal("0.15"), Decimal("99999999999999999.99"), Decimal(-2), None], dtype=pl.Decimal(19, 2)
        ),
        "name": ["O'Brien", "été (a.b)", "", None],
        "ok": [True, False, True, None],
        "day": [date(2024, 2, 29), date(2025, 1, 1), date(1, 1, 1), None],
        "at": [datetime(2025, 1, day, tzinfo=UTC) for day in (1, 2, 3)] + [None],
        "raw": [b"\xfb\xff", b"", b"a", None],
        "place": [{"zip code": "1"}, {"zip code": None}, {"zip code": "3"}, None],
        "tags": [["a"], [], None, None],
        "null": [1, 0, 0, 0],
    }
    project.loads(pl.DataFrame(columns))
    return reader(project)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("condition", "expected"),
    {
        "n eq null": [4],
        "n ne -7": [2, 3, 4],
        "not (n gt 0)": [1, 4],
        "n eq m": [1, 4],
        "n ge m": [1, 3, 4],
        "n gt null or null ne null": [],
        "not ok": [2],
        "ok or id eq 4": [1, 3, 4],
        "not (ok and id eq 1)": [2, 3, 4],
        "not contains(name,'B')": [2, 3],
        "id eq 1 or id eq 2 and false": [1],
        "true": [1, 2, 3, 4],
        "null": [],
        "n in (-7, null)": [1, 4],
        "id in ()": [],
        "n eq 9007199254740993": [3],
        "n gt 9007199254740992.5": [3],
        "n lt 99999999999999999999": [1, 2, 3],
        "n lt 1e300": [1, 2, 3],
        "x gt 1": [1, 3],
        "x eq NaN": [],
        "x ne x": [2],
        "x eq INF": [3],
        "single eq 0.1": [1],
        "price eq 99999999999999999.99": [2],
        "price gt 99999999999999999.98": [2],
        "price eq 0.151": [],
        "price mul 0.5 eq 0.075": [1],
        "id add 1 mul 2 sub 1 eq 3": [2],
        "m div 2 eq -3 and m mod 2 eq -1": [1],
        "x div 2 eq 1.25": [1],
        "round(x) eq 3 and floor(price) eq 0 and ceiling(id) eq 1": [1],
        "ceiling(price) eq 100000000000000000": [2],
        "name eq 'O''Brien'": [1],
        "name eq ''": [3],
        "contains(name,'(a.b)') or contains(name,'.*')": [2],
        "startswith(toupper(name),'ÉT') and endswith(trim(name),')')": [2],
        "indexof(name,'(') eq 4 and length(name) eq 9": [2],
        "indexof(name,'z') eq -1 and indexof(name,'') eq 0": [1, 2, 3],
        "substring(tolower(name),2) eq 'brien' or substring(name,1,1) eq 't'": [1, 2],
        "length(null) eq null and length('ab') eq id": [2],
        "day lt 2025-01-01 and year(day) eq 2024 and month(day) eq 2 and day(day) eq 29": [1],
        "at eq 2025-01-02T01:00+01:00 and hour(at) eq 0": [2],
        "at le 2025-01-01T23:59:59.9999999Z": [1],
        "at ge 2025-01-02T00:00:00.0000001Z": [3],
        "at ge 2025-01-02 and date(at) lt 2025-01-03 and at lt now()": [2],
        "raw eq binary'-_8'": [1],
        "place/zip_code eq null": [2, 4],
        "place eq null": [4],
        "$it/null eq 1": [1],
        " or ".join(f"id eq {n}" for n in range(3, 500)): [3, 4],
        f"id in ({','.join(map(str, range(3, 1000)))})": [3, 4],
    }.items(),
    ids=lambda value: str(value)[:50],
)
def test_a_filter_follows_odatas_rules(client, condition, expected):
    assert ids(client, filter=condition, select="id") == expected


@pytest.mark.parametrize(
    ("condition", "words"),
    {
        "": "Expected a value, not the end",
        "nme eq 1": 'Did you mean "name"',
        "name eq 1": "Edm.String cannot be compared with Edm.Int64",
        "id": "Expected a condition",
        "id eq 1 and 2": "Expected a condition",
        "(id eq 1": 'Expected ")"',
        "id = 1": 'not "="',
        "name eq 'a": "never closed",
        "day eq 2025-02-30": "not a valid value",
        "at gt 2025-01-01T00:00:00 01:00": "%2B",
        "at gt 0001-01-01T00:00:00+01:00": "not a valid value",
        "raw eq binary'é'": "not a valid value",
        "tags/any(t: t eq 'a')": "not supported",
        "tags eq null": "collection",
        "place eq place": "cannot be compared",
        "place/x eq 1": "no property",
        "length(id) eq 1": "does not take (Edm.Int64)",
        "substring(name,-1) eq ''": "0 or more",
        "id div 0 eq 1": "other than 0",
        "n mul n gt 0": "does not fit",
        "price mul price mul price gt 0": "does not fit",
        "(" * 3000: "nested",
        "not " * 1500 + "ok": "too complex",
        "ok" + " ge ok" * 40: "too complex",
        "id eq 1 or " * 1000: "longer",
    }.items(),
    ids=lambda value: value[:40],
)
def test_a_wrong_filter_is_refused(client, condition, words):
    message = refusal(get(client, filter=condition))
    assert message.startswith("$filter: ") and words in message


@pytest.mark.parametrize(
    "address",
    [
        *(f"d?{option}" for option in ("$expand=a", "$apply=a", "$search=a", "filter=true", "$top=1&$top=2")),
        *(f"d?{option}" for option in ("$top=-1", "$skip=x", "$count=1", "$select=", "$select=place/zip_code")),
        *(f"d?$orderby={order}" for order in ("id up", "tags", "place", "length(name)", "nope")),
        *("d?$skiptoken=é", "d/$count?$top=1", "$metadata?$filter=true", "?$top=1"),
    ],
)
def test_an_option_is_never_ignored(client, address):
    assert address.partition("?")[2].partition("=")[0] in refusal(client.get(f"/odata/d/{address}"))


def test_other_failures_have_odatas_form_too(client):
    assert "JSON" in refusal(get(client, format="atom"), 406)
    assert "JSON" in refusal(get(client, accept="application/json;odata.metadata=full"), 406)
    assert "XML" in refusal(get(client, "$metadata", format="json"), 406)
    assert "$filter" in refusal(get(client, "d(1)"), 404)
    assert refusal(get(client, "d/a/b"), 404) and refusal(client.post("/odata/d/d"), 405)
    assert "4.0" in refusal(client.get("/odata/d", headers={"OData-MaxVersion": "3.0"}))
    stranger = client.get("/odata/d", headers={"Authorization": ""})
    assert "key" in refusal(stranger, 401) and stranger.headers["www-authenticate"].startswith("Basic")


def test_a_count_applies_the_filter_and_ignores_paging(client):
    page = get(client, filter="id gt 1", count="true", top=0).json()
    assert (page["@odata.count"], page["value"], "@odata.nextLink" in page) == (3, [], False)
    assert (get(client, "d/$count").text, get(client, "d/$count", filter="ok").text) == ("4", "2")
    assert [get(client, "d/$count", filter=word).text for word in ("true", "false")] == ["4", "0"]
