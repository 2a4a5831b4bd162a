"""Many small files in one load end as they would one by one."""

import gzip
import io
import json
import random
from datetime import datetime

import polars as pl
import pytest

from dataset_platform.loading.file_loader import FileLoader
from dataset_platform.store.quarantine import scan_quarantine, without_closed_rows
from dataset_platform.store.snapshot import Snapshot

HEADER = "id,name,amount,day\n"
ODD_FILES = {
    "nothing odd": HEADER + "7,Zoé,1.5,2026-01-07\n",
    "an empty name": HEADER + "7,,1.5,2026-01-07\n8,x,1.5,2026-01-07\n",
    "no last line end, a mark and CRLF": "\ufeff" + HEADER + "7,Zoé,1.5,2026-01-07\r\n8,,,",
    "a copy": HEADER + "1,n,1.5,2026-01-01\n1,m,2.5,2026-01-02\n",
    "only a header": HEADER,
    "another order": "name,id,amount,day\nx,7,1.5,2026-01-07\n",
    "a new column": "id,name,amount,day,more\n7,x,1.5,2026-01-07,y\n",
    "a bad value": HEADER + "7,x,much,2026-01-07\n8,x,1.5,2026-01-07\n",
    "a ragged row": HEADER + "7,x,1.5\n8,x,1.5,2026-01-07\n",
    "a totals row": HEADER + "7,x,1.5,2026-01-07\n8,y,2.5,2026-01-07\n,Total,4.0,\n",
    "an unlabelled sum": HEADER + "7,x,1.5,2026-01-07\n8,y,2.5,2026-01-07\n,,4.0,\n",
    "a second header row": HEADER + ",code,,\n7,1,1.5,2026-01-07\n8,2,1.5,2026-01-07\n9,3,1.5,2026-01-07\n",
    "a remark": HEADER + "7,x,1.5,2026-01-07\n8,x,1.5,2026-01-07\n,,,\n,Printed by the night shift,,\n",
    "a day that only its neighbour would settle": HEADER + "7,x,1.5,01/02/2026\n",
    "an escaped quote": HEADER + '7,"a\\",b",1.5,2026-01-07\n',
    "the header again": HEADER + "7,x,1.5,2026-01-07\n" + HEADER + "8,x,1.5,2026-01-07\n" * 3,
    "an inner totals row": HEADER + "7,x,1.5,2026-01-07\n" * 3 + "9,Total,4.5,\n8,x,1.5,2026-01-07\n",
    "an inner empty row": HEADER + "7,x,1.5,2026-01-07\n" * 3 + ",,,\n8,x,1.5,2026-01-07\n",
    "an inner ragged row": HEADER + "7,x,1.5,2026-01-07\n" * 3 + "7,x\n8,x,1.5,2026-01-07\n",
    "no text": HEADER.encode() + b"7,\xe9,1.5,2026-01-07\n",
}


DATE_PATTERN = r"(?P<year>\d{4})-(?P<month>\d\d)-(?P<day>\d\d)"
REPLACING = {"load": {"mode": "replace"}, "columns": {"name": {"default": "none"}, "land": {"default": "FR"}}}
CASES = [*((odd, {}) for odd in ODD_FILES), *((odd, REPLACING) for odd in [*ODD_FILES][:8])]


def outcome(sandbox, reports):
    """All that the loads have left behind, apart from their ids and times."""
    ledger = Snapshot(sandbox.table_folder).ledger
    frame = sandbox.frame()
    if "valid_from" in frame.columns:  # a time of loading counts only by its order
        times = sorted({*frame["valid_from"], *frame["valid_to"].drop_nulls()})
        ranks = {time: str(rank if time >= reports[0].started_at else time) for rank, time in enumerate(times)}
        frame = frame.with_columns(
            pl.Series(name, [ranks.get(time) for time in frame[name]], pl.String) for name in ("valid_from", "valid_to")
        )
    state = ledger.state
    quarantine = scan_quarantine(ledger, only_live=True, with_typed=True)
    return {
        "files": [file.model_dump() for report in reports for file in report.files],
        "reports": [(report.status, report.steps, report.checks, report.errors) for report in reports],
        "rows": sorted(map(repr, frame.rows())) if state.history_at or len(reports) > 1 else frame.rows(),
        "schema": frame.schema,
        "originals": sorted((path.name, path.read_bytes()) for path in sandbox.table.glob("_originals/*")),
        "entries": ledger.entries().drop("stamp", "load_id", "loaded_at").collect().rows(),
        "state": (state.live, state.next_batch, state.inferred_formats, state.drift, state.xml_path),
        "assumptions": sorted((known.column, known.batches, bool(known.disproved_by)) for known in state.assumptions),
        "quarantine": quarantine.drop("load_id").collect().rows(),
        "open": without_closed_rows(quarantine, ledger).select("batch", "line").collect().rows(),
    }


def load_both_ways(project, monkeypatch, loads, settings) -> list[str]:
    """Assert that groups change nothing, and return the names of the files that were loaded alone in spite of them."""
    alone = []
    outcomes = []

    def load(loader, item, batch, real=FileLoader.load):
        alone.append(item.source.name)
        real(loader, item, batch)

    for switch, sandbox in (("off", project.other("alone")), ("on", project)):
        monkeypatch.setenv("DSP_FAST_PATHS", switch)
        if switch == "on":
            monkeypatch.setattr(FileLoader, "load", load)
        sandbox.declare(**settings)
        outcomes.append(outcome(sandbox, [sandbox.load(files) for files in loads]))
    for part, expected in outcomes[0].items():
        assert outcomes[1][part] == expected, part
    project.assert_consistent()
    return alone


@pytest.mark.slow
@pytest.mark.parametrize(("odd", "settings"), CASES)
def test_one_odd_file_among_many_loads_as_it_would_alone(project, monkeypatch, odd, settings):
    files = {f"{n:02}.csv": f"{HEADER}{n},n,1.5,2026-01-01\n{n},m,2.5,2026-01-02\n" for n in range(9)}
    files["04.csv"] = ODD_FILES[odd]
    if "neighbour" in odd:
        files["05.csv"] = HEADER + "7,x,1.5,13/02/2026\n"
    settings = {"source": {"add_columns": ["file_name", "file_date"]}, **settings}
    alone = load_both_ways(project, monkeypatch, [files], settings)
    assert len(alone) < 9 or "neighbour" in odd


DATED_STRUCT = '{"id":#,"v":{"k":%s,"day":"2025-01-01","exact":1.12345678901234567890}}\n'
MISLEADING_NEIGHBOURS = {
    "a document named like JSON Lines": ("jsonl", '{"id":#}\n{"id":1#}\n', {1: '{\n"id": 99\n}\n'}),
    "a number that an empty line splits": ("json", '[{"id":#}]', {3: '[{"id":1\n\n2}]'}),
    "the same empty element last in each": ("xml", '<a><r id="#"><b>1</b></r><r id="1#"></r><r id="0"/></a>', {}),
    "an empty object for text": (
        "jsonl",
        '{"id":#,"v":"t"}\n',
        {2: '{"id":2,"v":{}}\n', 3: '{"id":3,"v":{"a":1}}\n', **{n: f'{{"id":{n},"v":null}}\n' for n in (1, 4, 5)}},
    ),
    "an empty object for a number": (
        "jsonl",
        '{"id":#,"v":null}\n',
        {0: '{"id":0,"v":1}\n', 2: '{"id":2,"v":{}}\n{"id":7}\n', 3: '{"id":3,"v":{"a":1}}\n{"id":8}\n'},
    ),
    "an empty object for a field": (
        "jsonl",
        DATED_STRUCT % "null",
        {0: DATED_STRUCT % '"t"', 2: DATED_STRUCT % "{}", 3: DATED_STRUCT % '{"a":1}'},
    ),
    "lists of ids by their name": ("csv", 'n,ids\na#,"1,234.50"\nb,"2.5"\n', {4: 'n,ids\nq,"101,102,103"\nr,7\n'}),
    "lists of ids by their values": ("csv", 'n,v\na#,"1,234.50"\nb,2.5\n', {4: 'n,v\nq,"101,102"\nr,101\ns,102\n'}),
    "quotes that may hide a row": (
        "csv",
        'name,address\nA#,"1 Rd\nx,y"\nB,"2 Rd\nx,y"\nC,"3 Rd\nx,y"\n',
        {4: 'name,address\nq,w\ne,r\nt,y\nu,"i\no,p"\nz,x\nc,v\n'},
    ),
    "no other date to tell the order": (
        "csv",
        "id,a,b\n#,25/01/2025,02/03/2025\n1#,26/01/2025,02/04/2025\n",
        {3: "id,a,b\n3,,02/03/2025\n4,,03/02/2025\n"},
    ),
    "no other number to tell the mark": (
        "csv",
        "id;a;b\n#;1.25;1.234\n1#;2.50;2.345\n",
        {3: "id;a;b\n3;1;1.234\n4;2;2.345\n"},
    ),
    "round thousands": ("csv", "id,a,b\n#,1.25,1.234\n1#,2.50,2.345\n", {3: "id,a,b\n3,1.25,2.000\n4,2.50,5\n"}),
}
"""An extension, the text of most files with # for the file's number, and the other files by their numbers."""


@pytest.mark.slow
@pytest.mark.parametrize("case", MISLEADING_NEIGHBOURS)
def test_neighbours_do_not_change_how_a_file_is_read(project, monkeypatch, case):
    extension, usual, others = MISLEADING_NEIGHBOURS[case]
    files = {f"{n}.{extension}": others.get(n, usual).replace("#", str(n)) for n in range(6)}
    load_both_ways(project, monkeypatch, [files], {"load": {"on_invalid": "quarantine"}})


FORMATS = ("csv", "csv.gz", "jsonl", "json", "pretty.json", "envelope.json", "one.json", "xml", "parquet", "xlsx")
MODES = ("append", "replace", "upsert", "insert_new", "history")


def encode(records, extension) -> bytes:
    names = list(dict.fromkeys(name for record in records for name in record))
    if extension == "csv.gz":
        return gzip.compress(encode(records, "csv"), mtime=0)
    if extension == "jsonl":
        return "".join(f"{json.dumps(record)}\n" for record in records).encode()
    if extension.endswith("json"):
        document = {"envelope.json": {"data": records, "page": 1}, "one.json": records[0]}.get(extension, records)
        return json.dumps(document, indent=2 if extension == "pretty.json" else None).encode()
    if extension == "xml":
        rows = ("".join(f"<{k}>{v}</{k}>" for k, v in record.items() if v is not None) for record in records)
        return f"<rows>{''.join(f'<row>{row}</row>' for row in rows)}</rows>".encode()
    columns = [pl.Series(name, [record.get(name) for record in records], strict=False) for name in names]
    frame = pl.DataFrame(columns).with_columns(pl.col(pl.Null).cast(pl.String))
    data = io.BytesIO()
    getattr(frame, {"csv": "write_csv", "parquet": "write_parquet", "xlsx": "write_excel"}[extension])(data)
    return data.getvalue()


def random_settings(rng, mode, extension) -> dict:
    def sometimes(chance, **settings):
        return settings if rng.random() < chance else {}

    load = {"mode": mode, **sometimes(0.6, on_invalid="quarantine")}
    columns = sometimes(0.3, name={"default": "a", **sometimes(0.3, nullable=False)})
    columns |= sometimes(0.2, land={"default": "FR"}) | sometimes(0.15, code={"unique": True})
    columns |= sometimes(0.2, count={"nullable": False})
    if mode not in ("append", "replace"):
        load["key"] = rng.choice([["id"], ["id"], ["id", "flag"]])
    if mode in ("upsert", "history") and rng.random() < 0.5:
        load |= {"updated_at": "changed", **sometimes(0.5, null_updated_at=rng.choice(["newest", "drop"]))}
        columns |= {"changed": {"type": "timestamp"}} if extension != "parquet" else {}
    checks = [
        {"column": "count", "max": 8},
        {"column": "name", "values": ["a", "b"], "severity": "warn"},
        {"column": ["code", "flag"], "unique": True},
        {"sql": "amount < 9 or flag", "name": "cheap"},
    ]
    source = sometimes(0.4, add_columns=["file_name"]) | sometimes(0.3, date_pattern=DATE_PATTERN)
    return {"source": source, "columns": columns, "load": load, "checks": [c for c in checks if rng.random() < 0.25]}


def random_files(rng, extension, numbers, key_count, odd_rate) -> dict[str, bytes]:
    """Few values, so that keys and whole rows come again. A rare value is invalid, ambiguous or of a wider type."""

    def pick(usual, rare=()):
        return rng.choice(rare if rare and rng.random() < odd_rate else usual)

    files = {}
    is_steady = rng.random() < 0.5
    for number in numbers:
        records = []
        for _ in range(rng.randint(2, 4)):
            key = rng.randrange(key_count)
            changed = pick([datetime(2026, 1, rng.randint(1, 3 if is_steady else 28))], [None])
            record = {
                "id": pick([key], [None]),
                "name": pick(["a"] if is_steady else ["a", "b", None], ["c", "two\nlines", ' x, "y" ', "2,50 €"]),
                "count": pick([1] if is_steady else [1, 2], [9, 9, 9, None, "many", "many", 1.5]),
                "amount": pick([2.25], [9.75, 9.75, "1,5", "1.234", None]),
                "flag": key % 3 == 0,
                "code": pick([f"k{key}"], ["k1"]),
                "day": pick(["25/01/2026"], ["03/04/2026", "03/04/2026", "01/25/2026", "31/31/2026"]),
                "changed": changed if extension == "parquet" or not changed else changed.isoformat(),
            }
            if "json" in extension and rng.random() < odd_rate:
                del record[rng.choice(["name", "count", "day"])]
            records.append(record)
        if dropped := pick([None], ["name", "amount"]):
            records = [{name: value for name, value in record.items() if name != dropped} for record in records]
        data = encode(records, extension)
        day = 1 + number - rng.choice([0, number % 2])
        files[f"{number:02}_2026-02-{day:02}.{extension}"] = pick([data], [data, data, data[:-9], b""])
    return files


def random_case(seed):
    rng = random.Random(seed)
    extension = FORMATS[seed % len(FORMATS)]
    mode = MODES[(seed + seed // len(FORMATS)) % len(MODES)]
    key_count = rng.choice([4, 20, 1000])
    odd_rate = rng.choice([0, 0.01, 0.03])
    loads = [random_files(rng, extension, numbers, key_count, odd_rate) for numbers in (range(7), range(7, 18))]
    return loads, random_settings(rng, mode, extension)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(20))
def test_random_files_load_as_they_would_one_by_one(project, monkeypatch, seed):
    load_both_ways(project, monkeypatch, *random_case(seed))


@pytest.mark.slow
@pytest.mark.parametrize(("extension", "mode"), list(zip(FORMATS, MODES * 2, strict=True)))
def test_only_the_first_file_and_a_damaged_one_are_loaded_alone(project, monkeypatch, extension, mode):
    files = {}
    for number in range(9):
        records = [{"id": key, "name": f"n{number}", "count": 1} for key in (number + 10, 1, 2)]
        files[f"{number}.{extension}"] = encode(records, extension)
    if mode != "replace":
        files[f"5.{extension}"] = b"\x00damaged"
    key = {} if mode in ("append", "replace") else {"key": "id"}
    settings = {"load": {"mode": mode, "on_invalid": "quarantine", **key}, "checks": [{"column": "id", "max": 50}]}
    alone = load_both_ways(project, monkeypatch, [files], settings)
    assert {name[0] for name in alone} == ({"0"} if mode == "replace" else {"0", "5"})


@pytest.mark.slow
@pytest.mark.parametrize(
    "unique", [{"columns": {"id": {"unique": True}}}, {"checks": [{"column": "id", "unique": True}]}]
)
def test_repeated_values_are_quarantined_within_a_group(project, monkeypatch, unique):
    ids = [[1, 2], [3, 1, 1], [4, 4, 5], [6, 7], [8, 3], [10, 6], [11, 12], [13, 4]]
    files = {}
    for number, keys in enumerate(ids):
        records = [{"id": key, "name": "bad" if (number, key) == (3, 6) else "fine"} for key in keys]
        files[f"{number}.jsonl"] = encode(records, "jsonl")
    checks = [*unique.get("checks", []), {"column": "name", "values": ["fine"]}]
    settings = unique | {"load": {"on_invalid": "quarantine"}, "checks": checks}
    assert load_both_ways(project, monkeypatch, [files], settings) == ["0.jsonl"]
    assert project.column("id") == [1, 2, 3, 4, 5, 7, 8, 10, 6, 11, 12, 13]
