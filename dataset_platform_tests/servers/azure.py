import base64
import hmac
import os
from dataclasses import dataclass, replace
from email.utils import formatdate

import pytest
from obstore.store import AzureStore

from dataset_platform_tests.servers.processes import HOST, free_ports, fresh_name, program, put, running, server_folder

ACCOUNT = "testaccount"
KEY = b"a dummy key for the tests of dataset-platform"


@dataclass(frozen=True)
class Azure:
    endpoint: str
    container: str
    account: str = ACCOUNT
    account_key: str = base64.b64encode(KEY).decode()

    @property
    def store(self) -> AzureStore:
        return AzureStore(
            self.container,
            endpoint=self.endpoint,
            account_name=self.account,
            account_key=self.account_key,
            client_options={"allow_http": True},
            retry_config={"max_retries": 0},
        )


def _new_container(server: Azure) -> Azure:
    """obstore has no call for this, so the request is signed here, by Azure's Shared Key scheme."""
    name = fresh_name()
    headers = {"x-ms-date": formatdate(usegmt=True), "x-ms-version": "2023-11-03"}
    lines = ["PUT", *[""] * 11, *map(":".join, headers.items()), f"/{ACCOUNT}/{ACCOUNT}/{name}", "restype:container"]
    signature = base64.b64encode(hmac.digest(KEY, "\n".join(lines).encode(), "sha256")).decode()
    put(f"{server.endpoint}/{name}?restype=container", headers | {"Authorization": f"SharedKey {ACCOUNT}:{signature}"})
    return replace(server, container=name)


@pytest.fixture(scope="session")
def azure_server():
    [port] = free_ports(1)
    server = Azure(f"http://{HOST}:{port}/{ACCOUNT}", container="")
    command = [program("azurite-blob"), "--blobHost", HOST, "--blobPort", str(port), "--inMemoryPersistence"]
    command += ["--disableTelemetry", "--skipApiVersionCheck", "--silent"]
    environment = os.environ | {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{server.account_key}"}
    with server_folder() as folder, running(command, folder, lambda: _new_container(server), env=environment):
        yield server


@pytest.fixture
def azure(azure_server):
    return _new_container(azure_server)
