import pytest


@pytest.fixture
def derive(project):
    """Declares another dataset of the project. Text is its SQL, and a dict its source."""

    def declare(source, name="e", **settings):
        other = project.other(name)
        other.declare(source={"type": "query", "sql": source} if isinstance(source, str) else source, **settings)
        return other

    return declare
