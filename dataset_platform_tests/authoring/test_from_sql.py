import logging

import pytest
import yaml


def written(project) -> dict:
    return yaml.safe_load((project.root / "datasets" / "new.yaml").read_text())


@pytest.mark.slow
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


@pytest.mark.slow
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


def test_sqlglots_log_level_is_restored(project, caplog):
    caplog.set_level(logging.INFO, "sqlglot")
    project.dsp("add", "new", project.write("t.sql", "create table t (id int); alter table t owner to someone;"))
    assert logging.getLogger("sqlglot").level == logging.INFO
    assert not [record for record in caplog.records if record.name == "sqlglot"]
