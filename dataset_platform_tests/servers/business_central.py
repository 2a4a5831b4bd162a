"""A mock of Business Central and its login server, as their documentation describes them."""

import json
import operator
import re
import time
from dataclasses import dataclass, field
from datetime import date, datetime
from decimal import Decimal
from urllib.parse import quote, urlencode
from uuid import UUID

from dataset_platform_tests.servers.web import Call, Reply

TENANT, CLIENT_ID, SECRET = "acme.example", "app-1", "planted~secret+7Q/x"
LARGEST_PAGE = 20_000
_TOKEN = re.compile(r"'(?:[^']|'')*'|[(),]|[^ (),]+")
_COMPARISONS = {name: getattr(operator, name) for name in ("eq", "ne", "gt", "ge", "lt", "le")}
_PARSERS = {
    "Edm.Date": date.fromisoformat,
    "Edm.DateTimeOffset": datetime.fromisoformat,
    "Edm.Decimal": Decimal,
    "Edm.Int32": int,
    "Edm.Int64": int,
}


class BadRequest(Exception):
    pass


def failure(status: int, message: str = "It failed.", **headers) -> Reply:
    body = {"error": {"code": "Error", "message": message}}
    return Reply(body, status, {name.replace("_", "-"): value for name, value in headers.items()})


@dataclass
class EntitySet:
    types: dict[str, str]
    """Each field's type, which further XML attributes may follow. The first field is the key."""
    rows: dict[str, list[dict]] = field(default_factory=dict)
    """By the company's name."""
    parent: str | None = None
    """The entity that these are the lines of. A line has its parent's id as documentId."""

    def comparable(self, name: str, value):
        if name not in self.types:
            raise BadRequest(f"Could not find a property named '{name}'.")
        return _PARSERS.get(self.types[name].split()[0], str)(value)


class BusinessCentral:
    def __init__(self, serve):
        self.companies: list[dict] = []
        self.apis: dict[str, dict[str, EntitySet]] = {"v2.0": {}}
        self.tokens: dict[str, float] = {}
        """When each expires."""
        self.tokens_given = self.rows_sent = 0
        self.page_calls: list[Call] = []
        self.before_page = lambda call: None
        """What it returns is the reply instead."""
        self.link = lambda url: url
        self.login, self.api = serve(lambda call: self.answer_login(call), tls=True), serve(self._answer, tls=True)

    @property
    def connection(self) -> dict:
        servers = {"base_url": self.api.url, "login_url": self.login.url, "ca_file": str(self.api.ca_file)}
        return {"type": "business_central", "tenant": TENANT, "client_id": CLIENT_ID, "client_secret": SECRET} | servers

    def add_company(self, name: str, display_name: str = "") -> str:
        company = str(UUID(int=0xABC0 + len(self.companies)))
        self.companies.append({"id": company, "name": name, "displayName": display_name})
        return company

    def put(self, entity: str, types: dict[str, str], rows=(), company=None, api="v2.0") -> list[dict]:
        """Returns the rows, which a test may go on to change."""
        held = self.apis.setdefault(api, {}).setdefault(entity, EntitySet(types)).rows
        held[company or self.companies[0]["name"]] = records = [dict(zip(types, row, strict=False)) for row in rows]
        return records

    def put_lines(self, entity: str, parent: str, types: dict[str, str], rows=()) -> list[dict]:
        records = self.put(entity, types, rows)
        self.apis["v2.0"][entity].parent = parent
        return records

    def answer_login(self, call: Call):
        home = f"{self.login.url}/{TENANT}"
        if call.path == f"/{TENANT}/v2.0/.well-known/openid-configuration":
            endpoints = {f"{name}_endpoint": f"{home}/oauth2/v2.0/{name}" for name in ("authorization", "token")}
            return endpoints | {"issuer": f"{home}/v2.0"}
        if call.path != f"/{TENANT}/oauth2/v2.0/token":
            return Reply({"error": "invalid_tenant", "error_description": "AADSTS90002: Tenant not found."}, 400)
        wanted = {"grant_type": "client_credentials", "client_id": CLIENT_ID, "client_secret": SECRET}
        wanted["scope"] = "https://api.businesscentral.dynamics.com/.default"
        if not wanted.items() <= call.form.items():
            said = f"AADSTS7000215: Invalid client secret provided: {call.form.get('client_secret')}"
            return Reply({"error": "invalid_client", "error_description": said}, 401)
        self.tokens_given += 1
        self.tokens[token := f"planted-token-{self.tokens_given}"] = time.time() + 3599
        return {"token_type": "Bearer", "expires_in": 3599, "access_token": token}

    def _answer(self, call: Call):
        if self.tokens.get(call.headers.get("Authorization", "").removeprefix("Bearer "), 0) < time.time():
            return failure(401, "The credentials provided are incorrect")
        route = r"/api/(.+?)/(?:(\$metadata|companies)|companies\(([\w-]+)\)/(\w+))"
        found = re.fullmatch(f"/v2.0/{TENANT}/Production{route}", call.path)
        if not found or found[1] not in self.apis:
            return failure(404, "No HTTP resource was found that matches the request URI.")
        api, top, company, entity = found.groups()
        if top == "$metadata":
            return Reply(self.metadata(api), headers={"Content-Type": "application/xml"})
        if top:
            return {"value": self.companies}
        name = next(each["name"] for each in self.companies if each["id"] == company)
        self.page_calls.append(call)
        try:
            return self.before_page(call) or self._page(call, self.apis[api], entity, name)
        except (BadRequest, ValueError, ArithmeticError, IndexError) as error:
            return failure(400, str(error))

    def metadata(self, api: str) -> str:
        company = EntitySet({"id": "Edm.Guid", "name": "Edm.String", "displayName": "Edm.String"})
        types = sets = ""
        for name, entity in {"companies": company, **self.apis[api]}.items():
            types += f'<EntityType Name="{name}Row"><Key><PropertyRef Name="{next(iter(entity.types))}"/></Key>'
            for column, (kind, _, facets) in ((column, text.partition(" ")) for column, text in entity.types.items()):
                tag = "NavigationProperty" if kind.endswith("Row") else "Property"
                types += f'<{tag} Name="{column}" Type="{kind}" {facets}/>'
            types += "</EntityType>"
            sets += f'<EntitySet Name="{name}" EntityType="Microsoft.NAV.{name}Row"/>'
        return f"""<?xml version="1.0" encoding="utf-8"?>
            <edmx:Edmx Version="4.0" xmlns:edmx="http://docs.oasis-open.org/odata/ns/edmx"><edmx:DataServices>
            <Schema Namespace="Microsoft.NAV" xmlns="http://docs.oasis-open.org/odata/ns/edm">
            <EnumType Name="status"><Member Name="_x0020_" Value="0"/></EnumType>
            <ComplexType Name="address"><Property Name="city" Type="Edm.String"/></ComplexType>
            {types}<EntityContainer Name="NAV">{sets}</EntityContainer></Schema></edmx:DataServices></edmx:Edmx>"""

    def _page(self, call: Call, entities: dict[str, EntitySet], name: str, company: str) -> str:
        query, entity = call.query, entities[name]
        options = {"$select", "$filter", "$orderby", "$top", "$skiptoken", "$schemaversion", "$expand"}
        if unknown := query.keys() - options:
            raise BadRequest(f"Unknown option {unknown}")
        if entity.parent and not re.search(r"\bdocumentId eq ", query.get("$filter", "")):
            raise BadRequest("You must specify an Id or a Document Id to get the lines.")
        records, link = self._records(call, call.path, query, entity, company)
        if "$expand" in query:
            lines, text = re.fullmatch(r"(\w+)\((.*)\)", query["$expand"]).groups()
            if entities[lines].parent != name:
                raise BadRequest(f"Could not find a property named '{lines}'.")
            inner = dict(option.split("=", 1) for option in re.findall(r"(?:'[^']*'|[^;'])+", text))
            inner |= {key: query[key] for key in query.keys() & {"$schemaversion"}}
            path = f"{call.path.rpartition('/')[0]}/{lines}"
            for record in records:
                conditions = filter(None, [f"documentId eq {record['id']}", inner.get("$filter")])
                of_parent = inner | {"$filter": " and ".join(f"({condition})" for condition in conditions)}
                record[lines], more = self._records(call, path, of_parent, entities[lines], company)
                record |= {f"{lines}@odata.nextLink": more} if more else {}
        page = {
            "@odata.context": f"{self.api.url}{call.path.partition('/companies(')[0]}/$metadata#x",
            "value": records,
        }
        page |= {"@odata.nextLink": link} if link else {}
        return re.sub(r'"<number (.*?)>"', r"\1", json.dumps(page, default=lambda number: f"<number {number}>"))

    def _records(self, call: Call, path: str, query: dict, entity: EntitySet, company: str):
        """One page of a collection, expanded or not, and the link to the next."""
        rows = entity.rows.get(company, [])
        if "$filter" in query:
            rows = list(filter(_Filter(query["$filter"], entity, query.get("$schemaversion")).test, rows))
        for name, _, direction in (part.partition(" ") for part in reversed(query.get("$orderby", "").split(","))):
            if name:
                rows = sorted(rows, key=lambda row: entity.comparable(name, row[name]), reverse=direction == "desc")
        rows, start = rows[: int(query.get("$top", len(rows)))], int(query.get("$skiptoken", 0))
        end = start + min(page_size(call), LARGEST_PAGE)
        names = query["$select"].split(",")
        if not set(names) <= entity.types.keys():
            raise BadRequest("Could not find a property.")
        records = [{"@odata.etag": 'W/"1"'} | {n: row[n] for n in names if n in row} for row in rows[start:end]]
        self.rows_sent += len(records)
        following = urlencode(query | {"$skiptoken": end}, quote_via=quote, safe="$,")
        return records, self.link(f"{self.api.url}{path}?{following}") if end < len(rows) else None


def page_size(call: Call) -> int:
    return int(call.headers.get("Prefer", f"={LARGEST_PAGE}").partition("=")[2])


class _Filter:
    """Each step returns a test of a row, and the fields that it reads."""

    def __init__(self, text: str, entity: EntitySet, version: str | None):
        self._tokens, self._entity, self._version = _TOKEN.findall(text), entity, version
        self.test, _ = self._either()
        if self._tokens:
            raise BadRequest(f"Syntax error at {self._tokens[0]}")

    def _takes(self, token: str) -> bool:
        return self._tokens[:1] == [token] and bool(self._tokens.pop(0))

    def _joined(self, word, step, combine):
        parts = [step()]
        while self._takes(word):
            parts.append(step())
        names = set().union(*(names for _, names in parts))
        if word == "or" and len(parts) > 1 and len(names) > 1:
            raise BadRequest("The 'OR' operator is not supported on distinct fields on an OData filter.")
        return lambda row: combine(test(row) for test, _ in parts), names

    def _either(self):
        return self._joined("or", lambda: self._joined("and", self._comparison, all), any)

    def _comparison(self):
        if self._takes("("):
            inner = self._either()
            if not self._takes(")"):
                raise BadRequest("')' expected")
            return inner
        name, word = self._tokens.pop(0), self._tokens.pop(0)
        if (name, word) == ("contains", "("):
            return self._contains()
        if word == "in" and self._version == "2.1":
            values = []
            while self._takes("(") or self._takes(","):
                values.append(self._literal(name))
            self._takes(")")
            return lambda row: self._entity.comparable(name, row[name]) in values, {name}
        if word not in _COMPARISONS:
            raise BadRequest(f"The operator {word} is not supported.")
        value = self._literal(name)
        return lambda row: _COMPARISONS[word](self._entity.comparable(name, row[name]), value), {name}

    def _contains(self):
        """Before schema version 2.1, a nested function gives an undefined result: here it is ignored."""
        is_lowered = self._takes("tolower") and self._takes("(")
        name = self._tokens.pop(0)
        self._takes(")")
        self._takes(",")
        part = self._literal(name)
        self._takes(")")
        convert = str.lower if is_lowered and self._version == "2.1" else str
        return lambda row: part in convert(row[name]), {name}

    def _literal(self, name: str):
        token = self._tokens.pop(0)
        is_quoted = token.startswith("'")
        value = self._entity.comparable(name, token[1:-1].replace("''", "'") if is_quoted else token)
        is_text = isinstance(value, str) and self._entity.types[name] != "Edm.Guid"
        if is_quoted != is_text or (isinstance(value, datetime) and not value.tzinfo):
            raise BadRequest("A binary operator with incompatible types was detected.")
        return value
