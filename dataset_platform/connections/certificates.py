"""The certificate authorities that a connection trusts."""

import os
import ssl
from typing import Any

from dataset_platform.connections.context import ConnectionContext


def system_ca_file() -> str:
    """The system's CA bundle, or $SSL_CERT_FILE. If the system has none, the bundle that ships with requests."""
    if path := ssl.get_default_verify_paths().cafile:
        return path
    from requests.utils import DEFAULT_CA_BUNDLE_PATH

    return DEFAULT_CA_BUNDLE_PATH


def https_ca_file() -> str:
    """The default CA bundle for HTTPS: $REQUESTS_CA_BUNDLE, or else the system's."""
    return os.environ.get("REQUESTS_CA_BUNDLE") or system_ca_file()


def configured_ca_file(context: ConnectionContext[Any]) -> str | None:
    """The connection's `ca_file`, if it sets one. Fails unless the file holds certificates."""
    if not context.connection.ca_file:
        return None
    path = str(context.existing_file("ca_file"))
    try:
        ssl.create_default_context(cafile=path)
    except OSError:
        fix = f"{context.setting_name('ca_file')} must be a readable file of certificates in PEM format."
        raise context.error("its ca_file cannot be read", fix) from None
    return path
