import os
import socket
import struct
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from dataset_platform_tests.projects import lacking
from dataset_platform_tests.servers.processes import (
    GID,
    HOST,
    INSTALL,
    UID,
    UNPRIVILEGED,
    awkward_password,
    free_ports,
    fresh_name,
    prepare,
    program,
    running,
    server_folder,
)

USER = "tester"
CONFIG = """
ListenAddress {host}:{port}
HostKey {folder}/host_ed25519
HostKey {folder}/host_rsa
AuthorizedKeysFile {folder}/client.pub
PasswordAuthentication yes
KbdInteractiveAuthentication no
UsePAM no
StrictModes no
PidFile none
MaxStartups 100
DisableForwarding yes
Subsystem sftp internal-sftp
ForceCommand internal-sftp
"""
# What `setfacl --default --modify u::rwx,g::rwx,o::rwx` stores: a version, then tag, permissions and id of each entry.
OPEN_TO_ALL = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", tag, 0o7, -1) for tag in (0x01, 0x04, 0x20))


@dataclass(frozen=True)
class Sftp:
    host: str
    port: int
    user: str
    password: str
    key_file: Path
    host_key: str
    other_host_key: str
    folder: Path


def _new_key(path: Path, kind: str) -> str:
    prepare([program("ssh-keygen"), "-q", "-t", kind, "-N", "", "-C", "", "-f", path], path.parent, **UNPRIVILEGED)
    return path.with_suffix(".pub").read_text().strip()


def _own_user(folder: Path, password: str) -> dict[str, str]:
    """The environment in which sshd sees one user, who has its own user id."""
    wrapper = next(Path("/usr/lib").glob("*/libnss_wrapper.so"), None)
    if not wrapper:
        lacking(f"libnss-wrapper is missing: {INSTALL}")
    hashed = prepare([program("openssl"), "passwd", "-6", "-stdin"], folder, input=password).strip()
    files = {"passwd": f"{USER}:{hashed}:{UID}:{GID}::{folder}:/bin/sh\n", "group": f"{USER}:x:{GID}:\n"}
    for name, text in files.items():
        (folder / name).write_text(text)
        (folder / name).chmod(0o644)
    return {"LD_PRELOAD": str(wrapper)} | {f"NSS_WRAPPER_{name.upper()}": str(folder / name) for name in files}


def _greets(port: int):
    with socket.create_connection((HOST, port), timeout=5) as connection:
        assert connection.recv(100).startswith(b"SSH-")


@pytest.fixture(scope="session")
def sftp_server():
    [port], password = free_ports(1), awkward_password()
    with server_folder() as folder:
        config = folder / "sshd_config"
        command = [program("sshd"), "-D", "-e", "-f", config]
        config.write_text(CONFIG.format(host=HOST, port=port, folder=folder))
        config.chmod(0o644)
        host_keys = [_new_key(folder / f"host_{kind}", kind) for kind in ("ed25519", "rsa")]
        _new_key(folder / "client", "ed25519")
        with running(command, folder, lambda: _greets(port), env=_own_user(folder, password), **UNPRIVILEGED):
            yield Sftp(HOST, port, USER, password, folder / "client", *host_keys, folder)


@contextmanager
def running_strict_sftp():
    """rclone's server, which hangs up on a repeated service request. It knows the password, but not `key_file`."""
    [port], password = free_ports(1), awkward_password()
    with server_folder() as folder:
        host_key = _new_key(folder / "host", "ed25519")
        for name in ("client", "another_client"):
            _new_key(folder / name, "ed25519")
        (files := folder / "files").mkdir()
        command = [program("rclone"), "serve", "sftp", files, f"--addr={HOST}:{port}", f"--key={folder}/host"]
        command += [f"--user={USER}", f"--pass={password}", f"--authorized-keys={folder}/another_client.pub"]
        command += [f"--config={folder}/rclone.conf", f"--cache-dir={folder}/cache", "--dir-cache-time=0"]
        with running(command, folder, lambda: _greets(port)):
            yield Sftp(HOST, port, USER, password, folder / "client", host_key, "", files)


@pytest.fixture
def sftp(sftp_server):
    folder = sftp_server.folder / fresh_name()
    folder.mkdir()
    if UNPRIVILEGED:
        # The login is not root, but must be able to change whatever root puts here.
        os.chown(folder, UID, GID)
        os.setxattr(folder, "system.posix_acl_default", OPEN_TO_ALL)
    return replace(sftp_server, folder=folder)
