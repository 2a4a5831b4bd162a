import pytest

from dataset_platform_tests.servers.business_central import BusinessCentral


@pytest.fixture
def bc(project, serve, pauses):
    server = BusinessCentral(serve)
    server.add_company("CRONUS", "Cronus Ltd.")
    project.connect(**server.connection)
    pulls(project)
    return server


def pulls(project, load=None, **source):
    source = {"type": "business_central", "connection": "c", "entity": "customers"} | source
    project.declare(source=source, load=load or {})
