"""oidc-provider, a certified OpenID provider, on loopback. It demands PKCE."""

import json
import socket
from contextlib import contextmanager
from pathlib import Path

from dataset_platform_tests.projects import REPOSITORY, lacking
from dataset_platform_tests.servers.processes import HOST, INSTALL, free_ports, program, running, server_folder

LIBRARY = REPOSITORY / ".servers/openid/node_modules/oidc-provider"


@contextmanager
def openid_provider(client: dict, accounts: dict[str, dict]):
    """Yields the issuer. `accounts` has each login's claims."""
    if not LIBRARY.is_dir():
        lacking(f"oidc-provider is missing: {INSTALL}")
    (port,) = free_ports(1)
    settings = json.dumps({"port": port, "client": client, "accounts": accounts})
    command = [program("node"), Path(__file__).with_suffix(".mjs"), LIBRARY, settings]
    with server_folder() as folder, running(command, folder, lambda: socket.create_connection((HOST, port)).close()):
        yield f"http://{HOST}:{port}"
