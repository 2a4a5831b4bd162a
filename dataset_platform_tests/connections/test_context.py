import base64
import hashlib
from pathlib import Path
from urllib.parse import quote

import pytest

from dataset_platform.config.project import ProjectConfig
from dataset_platform.connections.context import connection_context, location_fingerprint
from dataset_platform.errors import SourceError

SECRET = "s3cret/with space"


@pytest.fixture
def context(project, monkeypatch):
    """A connection that is never called."""
    monkeypatch.setenv("TOKEN", SECRET)
    project.connect(type="rest", base_url="https://localhost", retries=2, auth={"type": "bearer", "token": "${TOKEN}"})
    return connection_context(ProjectConfig(project.root), "c")


@pytest.mark.parametrize(
    "encoded", [SECRET, quote(SECRET, safe=""), base64.b64encode(SECRET.encode()).decode(), SECRET.replace("/", "\\/")]
)
def test_an_error_shows_the_variable_in_place_of_a_resolved_secret(context, encoded):
    assert context.resolve("${TOKEN}") == SECRET
    assert context.error("it failed", detail=f"bad token {encoded}").detail == "bad token ${TOKEN}"


def test_nested_retries_do_not_multiply_the_attempts(context, pauses):
    attempts = []

    def fail():
        attempts.append(1)
        raise context.transient_error("it is busy", retry_after=7)

    with pytest.raises(SourceError, match="It was tried 3 times"):
        context.retry(lambda: context.retry(fail))
    assert len(attempts) == 3
    assert pauses == [7, 7]


def test_the_stored_fingerprint_of_a_location_does_not_change():
    assert location_fingerprint(["host", "22", "in"]) == "d7a1689a4b4c3b13"


@pytest.mark.parametrize(
    ("parts", "text"),
    [
        ([None, 5432, True, ""], "[None, 5432, True, '']"),
        ([["db", [("port", "1")]], ("a",), {"a": ()}], "[['db', [('port', '1')]], ('a',), {'a': ()}]"),
        (["it's", "'\"", "C:\\in\t\x00é\xa0😀\udc80"], r"""["it's", '\'"', 'C:\\in\t\x00é\xa0😀\udc80']"""),
    ],
)
def test_a_location_is_hashed_in_the_stored_notation(parts, text):
    assert location_fingerprint(parts) == hashlib.sha256(text.encode()).hexdigest()[:16]


def test_an_object_without_a_stable_text_is_refused_in_a_fingerprint():
    with pytest.raises(TypeError, match="no stable text"):
        location_fingerprint([Path("in")])
