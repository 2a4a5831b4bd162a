import pytest
import yaml

from dataset_platform import open_project
from dataset_platform_tests.workbooks import workbook


def written(project, name="new") -> dict:
    return yaml.safe_load((project.root / "datasets" / f"{name}.yaml").read_text())


def test_a_refused_sample_names_the_option_that_fixes_it(project):
    sample = project.write("a.csv", "name\nHélène\n".encode("cp1252"))
    output = project.dsp("add", "new", sample, status=1)
    assert "source.format.encoding" in output and "--set encoding=" in output
    project.dsp("add", "new", sample, "--set", "source.format.encoding=cp1252")
    assert written(project)["source"] == {"format": {"encoding": "cp1252"}}


def test_a_sample_gives_yaml_that_loads_it(project):
    sample = project.write("a.csv", 'Order ID;No;Fee $;"Fee: #1, %";Fee €;Day;Empty\n1;007;1,5;2;3;03/04/2025;\n')
    assert "--set locale=" in project.dsp("add", "new", sample, status=1)
    project.dsp("add", "new", sample, "--set", "locale=fr_FR", "--space", "sales")
    assert (project.root / "datasets" / "sales" / "new.yaml").read_text() == (
        "name: New\n\nsource:\n  format: {locale: fr_FR}\n\ncolumns:\n"
        '  order_id: {type: long}\n  "no": {type: string}\n'
        '  fee: {type: double, from: "Fee $"}\n  fee_1: {type: long, from: "Fee: #1, %"}\n'
        '  fee_2: {type: long, from: "Fee €"}\n  day: {type: date}\n  empty: {}\n'
    )
    assert not (project.root / "lake").exists()
    assert open_project(project.root).dataset("new").load(sample).rows.inserted == 1


def test_each_sheet_becomes_a_dataset_on_request(project):
    sample = project.write("a.xlsx", workbook(Été=[["id"], [1]], Blank=[], **{"2025": [["x"], [1.5]]}))
    assert [d["id"] for d in project.dsp_json("add", "new", sample, "--all-sheets")["datasets"]] == [
        "new_ete",
        "new_2025",
    ]
    assert written(project, "new_2025") == {
        "name": "2025",
        "source": {"format": {"sheet": "2025"}},
        "columns": {"x": {"type": "double"}},
    }


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["D"], "already"),
        (["../up"], "is not a valid id"),
        (["new", "--space", "../up"], "is not a valid space"),
        (["new", "--set", "local=fr"], '"locale"'),
        (["new", "--set", "locale=xx_YY"], "not a locale"),
        (["new", "--all-sheets"], "needs one workbook"),
    ],
)
def test_a_wrong_request_writes_nothing(project, arguments, words):
    sample = project.write("a.csv", "id\n1\n")
    before = set(project.root.rglob("*"))
    assert words in project.dsp("add", arguments[0], sample, *arguments[1:], status=2)
    assert set(project.root.rglob("*")) == before


def test_a_postgres_dump_gives_types_constraints_and_comments(project):
    sql = """
        CREATE TABLE public.other (a int);
        CREATE TABLE public."Orders" (
            id bigserial NOT NULL, "Net Amount" numeric(10,2) DEFAULT -1.5 NOT NULL,
            code character varying(20) DEFAULT 'a;b'::character varying UNIQUE,
            at timestamp with time zone DEFAULT now() NOT NULL, sizes integer[], any_size numeric
        );
        COMMENT ON TABLE public."Orders" IS 'All orders';
        COMMENT ON COLUMN public."Orders".code IS 'It''s: a; code';
        ALTER TABLE ONLY public."Orders" ADD CONSTRAINT pk PRIMARY KEY (id);
    """
    path = project.write("dump.sql", sql)
    assert "public.other, public.Orders" in project.dsp("add", "new", path, status=2)
    assert "is not a constant" in project.dsp("add", "new", path, "--table", "orders")
    assert written(project) == {
        "name": "New",
        "description": "All orders",
        "columns": {
            "id": {"type": "long", "nullable": False},
            "net_amount": {"type": "decimal(10,2)", "default": "-1.5", "nullable": False},
            "code": {
                "type": "string",
                "max_length": 20,
                "default": "a;b",
                "unique": True,
                "description": "It's: a; code",
            },
            "at": {"type": "timestamp_tz"},
            "sizes": {"type": "array<integer>"},
            "any_size": {},
        },
        "load": {"key": ["id"]},
    }


@pytest.mark.parametrize(
    ("sql", "types"),
    [
        (
            "USE [x]\nGO\nCREATE TABLE [dbo].[T]([Id] [int] IDENTITY(1,1), [B] [bit] DEFAULT ((0)), [M] money,\n"
            "CONSTRAINT [PK] PRIMARY KEY CLUSTERED ([Id] ASC) WITH (PAD_INDEX = OFF) ON [PRIMARY]) ON [PRIMARY]\nGO\n",
            ["integer", "boolean", "decimal(19,4)"],
        ),
        (
            "CREATE TABLE `t` (`id` int unsigned, a tinyint(1), e enum('a'), PRIMARY KEY (`id`), KEY j (a))"
            " ENGINE=InnoDB;",
            ["long", "boolean", "string"],
        ),
        (
            "create table t (id number(10) primary key, s varchar2(3 char), d date)",
            ["decimal(10,0)", "string", "timestamp"],
        ),
        (
            'CREATE TABLE "HR"."T" ("ID" NUMBER(*,0) NOT NULL ENABLE, "N" VARCHAR2(20 BYTE),'
            ' CONSTRAINT "PK" PRIMARY KEY ("ID") USING INDEX PCTFREE 10 STORAGE(INITIAL 1) ENABLE) TABLESPACE "U";',
            ["decimal(38,0)", "string"],
        ),
        (
            "create table t (id int primary key); -- it's old\n/*\ncreate table t (x int);\n*/\n"
            "-- alter table t add primary key (d);\nalter table t add column d date;",
            ["integer", "date"],
        ),
        ("drop table t; create table t(id integer primary key, a, b blob)", ["integer", None, "binary"]),
    ],
)
def test_other_dialects_are_read(project, sql, types):
    project.dsp("add", "new", project.write("t.sql", sql))
    assert [column.get("type") for column in written(project)["columns"].values()] == types
    assert written(project)["load"] == {"key": ["id"]}


def test_the_yaml_keeps_repeated_headers_in_order_and_currencies_apart(project):
    sample = project.write("a.csv", "Amount,Amount,Price ($)\n1,2,3\n")
    project.dsp("add", "new", sample)
    dataset = open_project(project.root).dataset("new")
    dataset.load(project.write("b.csv", "Amount,Amount,Price (€)\n4,5,6\n"), sample)
    rows = dataset.scan().sort("_batch").select("amount", "amount_2", "price", "price_2").collect().rows()
    assert rows == [(4, 5, None, 6), (1, 2, 3, None)]
