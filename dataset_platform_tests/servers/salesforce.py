"""A mock of a Salesforce org, from its documentation: logins, describe, SOQL through REST, and Bulk API 2.0."""

import base64
import json
import operator
import re
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from itertools import count

import jwt

from dataset_platform_tests.servers.web import Call, Reply

CLIENT_ID, CLIENT_SECRET, USER = "3MVG9-app", "planted-s3cret", "etl@acme.example"
TOKEN = "00D-planted-token"
QUERY_TIMEOUT_SECONDS = 120
SYSTEM = {"Id": "id", "IsDeleted": "boolean", "CreatedDate": "datetime", "SystemModstamp": "datetime"}
_WORD = re.compile(r"\s*('(?:[^'\\]|\\.)*'|[(),]|[<>!]?=|[<>]|[\w.:+-]+)", re.S)
_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


class Fault(Exception):
    def __init__(self, status, code, message=""):
        self.reply = Reply([{"errorCode": code, "message": message}], status)


def fault(status, code, message="") -> Reply:
    return Fault(status, code, message).reply


@dataclass
class SObject:
    """A field's type is describe's, or "currency 18 2", "reference Account" or "string of BillingAddress"."""

    name: str
    fields: dict[str, str]
    in_bulk: bool = True
    records: dict[str, dict] = field(default_factory=dict)
    unfilterable: tuple[str, ...] = ()

    def add(self, age=timedelta(0), **values) -> str:
        key = f"{self.name[:3]}{next(_NUMBERS):012}AAA"
        self.records[key] = {"Id": key, "IsDeleted": False, "CreatedDate": _now() - age, "SystemModstamp": _now() - age}
        self.records[key] |= values
        return key

    def change(self, key, **values):
        self.records[key] |= {"SystemModstamp": _now(), **values}

    def delete(self, key):
        self.change(key, IsDeleted=True)

    def described(self):
        def one(name, kind, *more):
            precision, scale = map(int, more) if kind == "currency" else (0, 0)
            is_lookup = kind == "reference"
            return {
                **{"name": name, "label": name, "type": kind, "precision": precision, "scale": scale},
                "nillable": name not in SYSTEM and kind != "boolean",
                "filterable": name not in self.unfilterable,
                "compoundFieldName": more[1] if more[:1] == ("of",) else None,
                "relationshipName": name.removesuffix("Id") if is_lookup else None,
                "referenceTo": more if is_lookup else [],
            }

        return {"name": self.name, "fields": [one(name, *kind.split()) for name, kind in self.fields.items()]}


_NUMBERS = count(1)


def _now():
    return datetime.now(UTC).replace(microsecond=0)


class Soql:
    """Parses and runs one query."""

    def __init__(self, org, text, sees_all):
        self.org, self.words = org, _WORD.findall(text)
        if len(text) > 100_000 or _WORD.sub("", text).strip():
            raise Fault(400, "MALFORMED_QUERY", "unexpected token")
        self.expect("SELECT")
        self.columns = self.listed(self.next)
        self.counts = self.takes("(") and self.expect(")")
        self.expect("FROM")
        self.sobject = org.find(self.next(), Fault(400, "INVALID_TYPE"))
        if len(set(self.columns)) < len(self.columns):
            raise Fault(400, "INVALID_FIELD", "duplicate field selected")
        self.types = [] if self.counts else [self.getter(name)[1] for name in self.columns]
        passes = self.condition() if self.takes("WHERE") else lambda _: True
        hidden = () if sees_all else ("IsDeleted", "IsArchived")
        rows = [row for row in self.sobject.records.values() if passes(row) and not any(map(row.get, hidden))]
        if self.takes("ORDER") and self.expect("BY"):
            for get, is_descending in reversed(self.listed(self.ordering)):
                rows.sort(key=lambda row, get=get: (get(row) is not None, get(row)), reverse=is_descending)
        rows = rows[: int(self.next())] if self.takes("LIMIT") else rows
        if self.words:
            raise Fault(400, "MALFORMED_QUERY", f"unexpected token: {self.words[0]}")
        getters = [] if self.counts else [self.getter(name)[0] for name in self.columns]
        self.rows = [[get(row) for get in getters] for row in rows]

    def next(self):
        if not self.words:
            raise Fault(400, "MALFORMED_QUERY", "unexpected token: <EOF>")
        return self.words.pop(0)

    def takes(self, word):
        return bool(self.words) and self.words[0].upper() == word and bool(self.next())

    def expect(self, word):
        if not self.takes(word):
            raise Fault(400, "MALFORMED_QUERY", f"expecting {word}")
        return True

    def listed(self, item, separator=","):
        items = [item()]
        while self.takes(separator):
            items.append(item())
        return items

    def ordering(self):
        return self.getter(self.next())[0], not self.takes("ASC") and self.takes("DESC")

    def getter(self, path, sobject=None):
        sobject, (name, _, rest) = sobject or self.sobject, path.partition(".")
        if (name := f"{name}Id" if rest else name) not in sobject.fields:
            raise Fault(400, "INVALID_FIELD", f"No such column '{name}' on entity '{sobject.name}'.")
        kind, *targets = sobject.fields[name].split()
        if not rest:
            return lambda row: row.get(name), kind
        get, kind = self.getter(rest, self.org.objects["Name" if targets[1:] else targets[0]])
        parents = {key: row for target in targets for key, row in self.org.objects[target].records.items()}
        return lambda row: get(parents[row[name]]) if row.get(name) else None, kind

    def condition(self):
        """AND and OR cannot be mixed without brackets."""
        first = self.comparison()
        for word, combine in (("AND", all), ("OR", any)):
            if self.takes(word):
                parts = [first, *self.listed(self.comparison, word)]
                return lambda row, parts=parts, combine=combine: combine(part(row) for part in parts)
        return first

    def comparison(self):
        if self.takes("("):
            inner = self.condition()
            return self.expect(")") and inner
        if (name := self.next()) in self.sobject.unfilterable:
            raise Fault(400, "INVALID_FIELD", f"field '{name}' can not be filtered in a query call")
        (get, kind), sign = self.getter(name), self.next().upper()
        if sign == "IN":
            values = self.expect("(") and set(self.listed(lambda: self.literal(kind)))
            return self.expect(")") and (lambda row: get(row) in values)
        if sign not in ("=", "!=", *_COMPARISONS):
            raise Fault(400, "MALFORMED_QUERY", f"unexpected token: {sign}")
        value = self.literal(kind)
        if sign in _COMPARISONS:
            return lambda row: get(row) is not None and _COMPARISONS[sign](get(row), value)
        return lambda row: (get(row) == value) == (sign == "=")

    def literal(self, kind):
        forms = {
            "boolean": ("true|false", "true".__eq__),
            "date": (r"\d{4}-\d\d-\d\d", date.fromisoformat),
            "datetime": (r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(Z|[+-]\d\d:\d\d)", datetime.fromisoformat),
            **dict.fromkeys(["int", "double", "currency"], (r"-?\d+(\.\d+)?", Decimal)),
        }
        form, read = forms.get(kind, ("(?s)'.*'", lambda text: re.sub(r"\\(.)", r"\1", text[1:-1])))
        if (word := self.next()) != "null" and not re.fullmatch(form, word):
            raise Fault(400, "INVALID_FIELD", f"value of filter criterion must be of type {kind}")
        return None if word == "null" else read(word)


def _in_csv(value) -> str:
    if isinstance(value, datetime):
        value = f"{value:%Y-%m-%dT%H:%M:%S}.000Z"
    elif isinstance(value, bool):
        value = str(value).lower()
    elif isinstance(value, Decimal | float):
        value = f"{Decimal(str(value)):E}".replace("+", "") if abs(value) >= 10**7 else value
    return '"' + ("" if value is None else str(value)).replace('"', '""') + '"'


def _in_json(value) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f'"{key}":{_in_json(item)}' for key, item in value.items()) + "}"
    if isinstance(value, datetime):
        return f'"{value:%Y-%m-%dT%H:%M:%S}.000+0000"'
    return str(value) if isinstance(value, Decimal) else json.dumps(value, default=str)


def _nested(columns, row):
    record, parents = {"attributes": {"type": "any"}}, {}
    for name, value in zip(columns, row, strict=True):
        step, _, rest = name.partition(".")
        if rest:
            parents.setdefault(step, {})[rest] = value
        else:
            record[name] = value
    for step, values in parents.items():
        record[step] = _nested(values, values.values()) if any(v is not None for v in values.values()) else None
    return record


class FakeOrg:
    def __init__(self, serve, public_key):
        self.objects, self.public_key = {}, public_key
        self.page_size, self.polls = 2000, 2
        self.tokens, self.logins, self.calls_per_token = {}, 0, float("inf")
        self.locators, self.jobs, self.queries, self.rows_sent = {}, {}, [], 0
        self.job_outcome = {"state": "JobComplete"}
        self.is_slow = lambda text: False
        """Whether a query runs for over QUERY_TIMEOUT_SECONDS, after which REST refuses it."""
        self.before = lambda call: None
        """May answer instead of the org."""
        self.after = lambda call, reply: reply
        self.server = serve(self.answer, tls=True)
        self.instance_url = self.server.url

    def define(self, name, in_bulk=True, system=SYSTEM, **fields) -> SObject:
        self.objects[name] = SObject(name, system | fields, in_bulk)
        return self.objects[name]

    def find(self, name, otherwise) -> SObject:
        for sobject in self.objects.values():
            if sobject.name.lower() == name.lower():
                return sobject
        raise otherwise

    def calls(self, part, method=None) -> list[Call]:
        return [call for call in self.server.calls if part in call.path and method in (None, call.method)]

    def answer(self, call: Call):
        try:
            return self.before(call) or self.after(call, self.route(call))
        except Fault as error:
            return error.reply

    def route(self, call: Call):
        if len(call.target) + len(str(call.headers)) > 16_384:
            return Reply("<h1>Bad Message 431</h1>", 431)
        if call.path == "/services/oauth2/token":
            return self.log_in(call)
        token = call.headers.get("Authorization", "").removeprefix("Bearer ")
        if self.tokens.get(token, float("inf")) >= self.calls_per_token:
            raise Fault(401, "INVALID_SESSION_ID", f"Session expired or invalid: {token}")
        self.tokens[token] += 1
        missing = Fault(404, "NOT_FOUND", "The requested resource does not exist")
        match call.path.removeprefix("/services/data/v67.0/").strip("/").split("/"):
            case ["sobjects"]:
                listed = [(name, name != "Name") for name in self.objects]
                return {"sobjects": [{"name": n, "label": n, "custom": "__" in n, "queryable": q} for n, q in listed]}
            case ["sobjects", name, "describe"]:
                return self.find(name, missing).described()
            case ["query" | "queryAll" as operation]:
                if self.is_slow(call.query["q"]):
                    raise Fault(400, "QUERY_TIMEOUT", "Your query request was running for too long.")
                self.locators[locator := f"01g{next(_NUMBERS)}"] = self.run(call.query["q"], operation)
                return self.page(locator, 0)
            case ["query", position]:
                locator, start = position.split("-")
                return self.page(locator, int(start))
            case ["jobs", "query"] if call.method == "POST":
                return self.new_job(call.json)
            case ["jobs", "query", key] if key in self.jobs:
                return self.job(call, key)
            case ["jobs", "query", key, "results"] if key in self.jobs:
                return self.results(call, self.jobs[key])
        raise missing

    def log_in(self, call: Call):
        if call.form["grant_type"] == "client_credentials":
            said = call.headers["Authorization"]
            is_known = said == "Basic " + base64.b64encode(f"{CLIENT_ID}:{CLIENT_SECRET}".encode()).decode()
        else:
            said, claims = call.form["assertion"], {"issuer": CLIENT_ID, "subject": USER}
            try:
                is_known = jwt.decode(
                    said, self.public_key, ["RS256"], audience="https://login.salesforce.com", **claims
                )
            except jwt.InvalidTokenError:
                is_known = False
        if not is_known:
            return Reply({"error": "invalid_grant", "error_description": f"authentication failure: {said}"}, 400)
        self.logins += 1
        self.tokens[token := f"{TOKEN}!{self.logins}"] = 0
        return {"access_token": token, "instance_url": self.instance_url, "token_type": "Bearer"}

    def run(self, text, operation) -> Soql:
        self.queries.append(text)
        return Soql(self, text, operation == "queryAll")

    def page(self, locator, start):
        if (query := self.locators.get(locator)) is None:
            raise Fault(400, "INVALID_QUERY_LOCATOR", "invalid query locator")
        end, rows = start + self.page_size, [] if query.counts else query.rows
        reply = {"totalSize": len(query.rows), "done": end >= len(rows)}
        if not reply["done"]:
            reply["nextRecordsUrl"] = f"/services/data/v67.0/query/{locator}-{end}"
        self.rows_sent += len(rows[start:end])
        records = ",".join(_in_json(_nested(query.columns, row)) for row in rows[start:end])
        return Reply(f'{json.dumps(reply)[:-1]},"records":[{records}]}}')

    def new_job(self, order):
        query = self.run(order["query"], order["operation"])
        if not query.sobject.in_bulk:
            raise Fault(400, "INVALIDENTITY", f"Entity '{query.sobject.name}' is not supported by the Bulk API.")
        if query.counts or {"address", "location", "base64"} & set(query.types):
            raise Fault(400, "API_ERROR", "Selecting compound or blob data not supported in Bulk Query")
        self.jobs[key := f"750{next(_NUMBERS)}"] = {"query": query, "polls": self.polls, "state": "UploadComplete"}
        return {"id": key, "state": "UploadComplete"}

    def job(self, call: Call, key):
        job = self.jobs[key]
        is_running = job["state"] in ("UploadComplete", "InProgress")
        if call.method != "GET" and is_running != (call.method == "PATCH"):
            raise Fault(400, "INVALIDJOBSTATE", job["state"])
        if call.method == "DELETE":
            del self.jobs[key]
            return Reply(status=204)
        if call.method == "PATCH":
            job |= call.json
        elif is_running:
            job |= {"state": "InProgress", "polls": job["polls"] - 1} if job["polls"] else self.job_outcome
        shown = {name: job[name] for name in ("state", "errorMessage") if name in job}
        return {"id": key, "numberRecordsProcessed": len(job["query"].rows), **shown}

    def results(self, call: Call, job):
        if job["state"] != "JobComplete":
            raise Fault(400, "INVALIDJOBSTATE", job["state"])
        query, start = job["query"], int(call.query.get("locator", 0))
        end = start + min(int(call.query["maxRecords"]), self.page_size)
        rows = query.rows[start:end]
        self.rows_sent += len(rows)
        text = "".join(",".join(map(_in_csv, row)) + "\n" for row in [query.columns, *rows])
        locator = end if end < len(query.rows) else "null"
        return Reply(
            text, 200, {"Content-Type": "text/csv", "Sforce-Locator": locator, "Sforce-NumberOfRecords": len(rows)}
        )
