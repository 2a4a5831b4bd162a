import pytest


@pytest.fixture
def api(project, serve, pauses):
    def start(answer, connection=None, dataset=None, **source):
        server = serve(answer)
        project.connect(**{"type": "rest", "base_url": f"{server.url}/v1"} | (connection or {}))
        project.pulls("rest", dataset, **{"endpoint": "/orders"} | source)
        return server

    return start
