"""The certificate authorities that a connection trusts."""

import os
import ssl
from typing import Any

from dataset_platform.connections.context import ConnectionContext


def system_ca_file() -> str:
    """The system's authorities, or $SSL_CERT_FILE. Where the system has no such file, the public ones."""
    if path := ssl.get_default_verify_paths().cafile:
        return path
    from requests.utils import DEFAULT_CA_BUNDLE_PATH

    return DEFAULT_CA_BUNDLE_PATH


def https_ca_file() -> str:
    """The same, unless the variable that requests reads names another file."""
    return os.environ.get("REQUESTS_CA_BUNDLE") or system_ca_file()


def configured_ca_file(access: ConnectionContext[Any]) -> str | None:
    """The connection's `ca_file`, if it has one."""
    if not access.connection.ca_file:
        return None
    path = str(access.existing_file("ca_file"))
    try:
        ssl.create_default_context(cafile=path)
    except OSError:
        fix = f"{access.setting_name('ca_file')} must be a readable file of certificates in PEM format."
        raise access.error("its ca_file cannot be read", fix) from None
    return path
