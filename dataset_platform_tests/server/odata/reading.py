"""Reads a feed the way a client does."""

from lxml import etree

from dataset_platform_tests.server.clients import client_of, new_key


def reader(project):
    return client_of(project, new_key(project))


def get(client, path="d", size=None, accept="application/json", **options):
    headers = {"Accept": accept} | ({"Prefer": f"odata.maxpagesize={size}"} if size else {})
    return client.get(f"/odata/d/{path}", params={f"${k}": v for k, v in options.items()}, headers=headers)


def pages(client, answer):
    while True:
        assert answer.status_code == 200, answer.text
        yield answer.json()
        if not (link := answer.json().get("@odata.nextLink")):
            return
        answer = client.get(link)


def rows(client, **options):
    return [row for page in pages(client, get(client, **options)) for row in page["value"]]


def ids(client, **options):
    return [row["id"] for row in rows(client, **options)]


def refusal(answer, status=400):
    assert (answer.status_code, answer.headers.get_list("odata-version")) == (status, ["4.0"]), answer.text
    assert answer.json()["error"]["code"] == str(status)
    return answer.json()["error"]["message"]


def metadata(client):
    return etree.fromstring(get(client, "$metadata").content)


def key_of(client):
    return [each.get("Name") for each in metadata(client).iterfind(".//{*}PropertyRef")]
