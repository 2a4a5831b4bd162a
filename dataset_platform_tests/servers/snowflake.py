"""Snowflake's wire protocol on loopback, for its real connector. DuckDB runs the SQL."""

import base64
import gzip
import hashlib
import json
import re
import secrets
from collections import defaultdict

import duckdb
import jwt
import pyarrow as pa
import pyarrow.compute as pc
import sqlglot
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from sqlglot import exp

from dataset_platform_tests.servers.web import Call, Reply

ACCOUNT, USER = "ACME-TEST", "LOADER"
_KINDS = {
    "VARCHAR": "text",
    "BOOLEAN": "boolean",
    "DOUBLE": "real",
    "BLOB": "binary",
    "DATE": "date",
    "TIME": "time",
    "TIMESTAMP": "timestamp_ntz",
    "TIMESTAMP_NS": "timestamp_ntz",
    "TIMESTAMP WITH TIME ZONE": "timestamp_tz",
    "JSON": "variant",
}
_FORMATS = {"YYYY-MM-DD HH24:MI:SS.FF9": "%Y-%m-%d %H:%M:%S.%n", "HH24:MI:SS.FF9": "%H:%M:%S.%n"}
_ACCOUNT_PARAMETERS = {
    "CLIENT_TELEMETRY_ENABLED": True,
    "DATE_INPUT_FORMAT": "DD/MM/YYYY",
    "TIMESTAMP_INPUT_FORMAT": "DD/MM/YYYY HH24:MI",
}
"""They hold unless the session sets its own."""
_PRIMARY_KEYS = "select current_date as created_on, 'SHOP' as database_name, * from memory.main.PRIMARY_KEYS"
_CHUNK_KEY = "x-amz-server-side-encryption-customer-key"


def failure(code: str, message: str, state: str | None = None) -> dict:
    data = state and {"errorCode": code, "sqlState": state, "queryId": "01-failed"}
    return {"success": False, "code": code, "message": message, "data": data}


class FakeSnowflake:
    def __init__(self, serve, public_key):
        self.public_key = public_key
        self.page_rows, self.missing_rows = 1000, 0
        self.keeps_history = True
        self._snapshots = {}
        """For Time Travel: a transaction that began with the statement, by the id of each listing of the tables."""
        self.troubles = defaultdict(list)
        """By step (login, renewal, query, fetch, "page 7"): replies, or functions that may give one, to use up."""
        self.steps, self.secrets, self.parameters = [], [], {}
        self._tokens, self._masters, self._pages, self._results = set(), set(), {}, {}
        self._chunk_key = self._secret()
        self._duck = duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})
        self._duck.execute("attach ':memory:' as SHOP; create schema SHOP.PUBLIC; use SHOP.PUBLIC; set TimeZone='UTC'")
        self._duck.execute(
            "create table memory.main.PRIMARY_KEYS"
            "(schema_name text, table_name text, column_name text, key_sequence int, constraint_name text)"
        )
        self.server = serve(self._answer)
        port = self.server.url.rpartition(":")[2]
        self.url = f"snowflake://{USER}@{ACCOUNT}/SHOP/PUBLIC?warehouse=WH&host=127.0.0.1&port={port}&protocol=http"

    def run(self, sql: str):
        """In DuckDB's own SQL."""
        self._duck.execute(sql)

    def add_primary_key(self, table: str, *columns: str):
        """As in Snowflake, it is not enforced."""
        for place, column in enumerate(columns, 1):
            self.run(f"insert into memory.main.PRIMARY_KEYS values ('PUBLIC', '{table}', '{column}', {place}, 'PK')")

    def expire_tokens(self):
        self._tokens.clear()

    def end_sessions(self):
        self._tokens.clear()
        self._masters.clear()

    def _secret(self) -> str:
        self.secrets.append(secrets.token_hex(16))
        return self.secrets[-1]

    def _answer(self, call: Call):
        is_packed = call.headers.get("Content-Encoding") == "gzip"
        body = json.loads((gzip.decompress(call.body) if is_packed else call.body) or "{}")
        step = _step(call, body)
        self.steps.append(step)
        if self.troubles[step]:
            trouble = self.troubles[step].pop(0)
            if reply := trouble() if callable(trouble) else trouble:
                return reply
        token = call.headers.get("Authorization", "").removeprefix("Snowflake Token=").strip('"')
        if step == "login":
            return self._login(call, body["data"])
        if step.startswith("page"):
            is_allowed = call.headers.get(_CHUNK_KEY) == self._chunk_key
            return Reply(self._pages[call.path], headers={"Content-Encoding": "gzip"}) if is_allowed else Reply("", 403)
        if step == "renewal":
            expired = failure("390114", "Authentication token has expired. The user must authenticate again.")
            return self._session() if token in self._masters else expired
        if token not in self._tokens:
            return failure("390112", "Your session has expired. Please login again.")
        if step == "poll":
            return self._results.pop(call.path)
        if step in ("query", "fetch"):
            return self._query(body, is_slow=step == "fetch")
        return {"success": True}

    def _login(self, call: Call, data: dict) -> dict:
        self.secrets.append(data["TOKEN"])
        der = self.public_key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
        issuer = f"{ACCOUNT}.{USER}.SHA256:{base64.b64encode(hashlib.sha256(der).digest()).decode()}"
        try:
            jwt.decode(data["TOKEN"], self.public_key, ["RS256"], issuer=issuer, subject=f"{ACCOUNT}.{USER}")
        except jwt.InvalidTokenError:
            return failure("390144", "JWT token is invalid.")
        self._place = call.query
        self.parameters = _ACCOUNT_PARAMETERS | {
            name: {"true": True, "false": False}.get(str(value).lower(), value)
            for name, value in data["SESSION_PARAMETERS"].items()
        }
        reply = self._session()
        reply["data"]["token"] = reply["data"].pop("sessionToken")
        reply["data"]["parameters"] = [{"name": name, "value": value} for name, value in self.parameters.items()]
        return reply

    def _session(self) -> dict:
        self._tokens.add(token := self._secret())
        self._masters.add(master := self._secret())
        lives = {"validityInSeconds": 3600, "validityInSecondsST": 3600}
        lives |= {"masterValidityInSeconds": 14_400, "validityInSecondsMT": 14_400}
        return {"success": True, "data": {"sessionToken": token, "masterToken": master, "sessionId": 1, **lives}}

    def _query(self, body: dict, is_slow: bool) -> dict:
        if not self._place.get("warehouse"):
            return failure("000606", "No active warehouse selected in the current session.", "57P03")
        if self._place.get("databaseName") != "SHOP":
            return failure("090105", "Cannot perform SELECT. This session does not have a current database.", "22000")
        for text, kind in re.findall(r"CAST\('([^']*)' AS (DATE|TIMESTAMP)", body["sqlText"]):
            if self.parameters[f"{kind}_INPUT_FORMAT"] != "AUTO":
                return failure("100035", f"{kind.title()} '{text}' is not recognized", "22007")
        query, duck = secrets.token_hex(8), self._duck
        sql = body["sqlText"]
        statement = sqlglot.parse_one(_PRIMARY_KEYS if sql == "show primary keys in database" else sql, "snowflake")
        for clause in list(statement.find_all(exp.HistoricalData)):
            if not self.keeps_history:
                return failure("000707", "Time travel data is not available for table.", "02000")
            duck = self._snapshots[clause.pop().expression.name]
        if "information_schema" in body["sqlText"]:
            self._snapshots[query] = duck = self._duck.cursor()
            duck.execute("use SHOP.PUBLIC; set TimeZone='UTC'; begin")
        try:
            relation = duck.sql(statement.transform(_for_duck).sql("duckdb"))
            columns = [_described(*each) for each in zip(relation.columns, map(str, relation.types), strict=True)]
            rows = pa.table({}) if body.get("describeOnly") else relation.to_arrow_table()
        except duckdb.Error as error:
            return failure("000904", f"SQL compilation error: {str(error).splitlines()[0]}", "42000")
        pages = [rows.slice(start, self.page_rows) for start in range(0, len(rows), self.page_rows)]
        chunks = []
        for number, page in enumerate(pages[1:], 2):
            path, stream = f"/results/{query}/{number}", _stream(page, columns)
            self._pages[path] = gzip.compress(stream, 1)
            sizes = {"rowCount": len(page), "uncompressedSize": len(stream), "compressedSize": len(self._pages[path])}
            chunks.append({"url": f"{self.server.url}{path}?signature={self._secret()}", **sizes})
        data = {
            "queryId": query,
            "statementTypeId": 4096,
            "queryResultFormat": "arrow",
            "rowtype": columns,
            "total": len(rows) + self.missing_rows,
            "returned": len(rows) + self.missing_rows,
            "rowsetBase64": base64.b64encode(_stream(pages[0], columns)).decode() if pages else "",
            **({"chunks": chunks, "chunkHeaders": {_CHUNK_KEY: self._chunk_key}} if chunks else {}),
        }
        if not is_slow:
            return {"success": True, "data": data}
        self._results[path := f"/queries/{query}/result"] = {"success": True, "data": data}
        return {"success": True, "code": "333334", "data": {"queryId": query, "getResultUrl": path}}


def _step(call: Call, body: dict) -> str:
    if call.path.startswith("/results/"):
        return f"page {call.path.rpartition('/')[2]}"
    if "sqlText" in body:
        return "query" if body.get("describeOnly") or "information_schema" in body["sqlText"] else "fetch"
    last = call.path.rpartition("/")[2]
    return {"login-request": "login", "token-request": "renewal", "result": "poll"}.get(last, call.path)


def _for_duck(node: exp.Expr) -> exp.Expr:
    """What sqlglot does not carry over."""
    if isinstance(node, exp.ToChar):
        moment, form = node.this, _FORMATS[node.args["format"].name]
        if isinstance(moment, exp.ConvertTimezone):
            moment = exp.Anonymous(this="timezone", expressions=[moment.args["target_tz"], moment.args["timestamp"]])
        day = "" if "%Y" in form else "date '2000-01-01' + "
        return exp.var(f"strftime({day}{moment.sql('duckdb')}, '{form}')")
    if isinstance(node, exp.JSONFormat):
        return exp.var(f"{node.find(exp.Column).sql('duckdb')}::varchar")
    if isinstance(node, exp.Table) and node.db == "information_schema":
        rows = f"from information_schema.{node.name} where table_catalog = 'SHOP'"
        return exp.var(f"(select *, {node.name.removesuffix('s')}_comment as comment {rows}) {node.alias}")
    return node


def _described(name: str, duck_type: str) -> dict:
    column = {"name": name, "nullable": True, "type": _KINDS.get(duck_type, "fixed")}
    if duck_type.startswith("DECIMAL"):
        precision, scale = json.loads(f"[{duck_type[8:-1]}]")
        return column | {"precision": precision, "scale": scale}
    if column["type"] == "fixed":
        return column | {"precision": 38, "scale": 0}
    if column["type"].startswith("time"):
        return column | {"precision": 0, "scale": 9}
    return column | ({"length": 2**24, "byteLength": 2**24} if column["type"] in ("text", "binary") else {})


def _stream(page: pa.Table, columns: list[dict]) -> bytes:
    arrays = [_narrowest(*each) for each in zip(page.columns, columns, strict=True)]
    schema = pa.schema(
        pa.field(
            column["name"],
            array.type,
            metadata={"logicalType": column["type"].upper()}
            | {key: str(column.get(key, 0)) for key in ("precision", "scale", "byteLength")},
        )
        for array, column in zip(arrays, columns, strict=True)
    )
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, schema) as writer:
        writer.write_table(pa.table(arrays, schema=schema))
    return sink.getvalue().to_pybytes()


def _narrowest(values: pa.ChunkedArray, column: dict) -> pa.Array:
    """A NUMBER comes without its point, in the narrowest integer that holds this page."""
    if column["type"] != "fixed":
        return values.combine_chunks()
    exact = values.combine_chunks().cast(pa.decimal128(38, column["scale"]))
    digits = exact.view(pa.decimal128(38, 0))
    greatest = pc.max(pc.abs(digits)).as_py() or 0
    fitting = [kind for kind in (pa.int8(), pa.int16(), pa.int32(), pa.int64()) if greatest < 2 ** (kind.bit_width - 1)]
    return digits.cast(fitting[0]) if fitting else exact
