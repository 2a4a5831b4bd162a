"""Finding, starting and stopping a server's programs."""

import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import requests

from dataset_platform_tests.projects import REPOSITORY, lacking

HOST = "127.0.0.1"
INSTALL = "install it with .ci/install-servers"
START_SECONDS = 90

# PostgreSQL refuses root and sshd wants system folders from it, so root runs these as nobody.
_nobody = pwd.getpwnam("nobody")
UID, GID = (_nobody.pw_uid, _nobody.pw_gid) if os.getuid() == 0 else (os.getuid(), os.getgid())
UNPRIVILEGED = {"user": UID, "group": GID, "extra_groups": []} if os.getuid() == 0 else {}


def program(name: str, folder: str | None = None) -> str:
    """The path of an installed program. With a `folder` of the repository, no other place counts."""
    folders = [
        *os.get_exec_path(),
        "/usr/sbin",
        *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True),
        *REPOSITORY.glob(".servers/*/bin"),
        *REPOSITORY.glob(".servers/*/node_modules/.bin"),
    ]
    if folder:
        folders = [REPOSITORY / folder]
    return shutil.which(name, path=os.pathsep.join(map(str, folders))) or lacking(f"{name} is missing: {INSTALL}")


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


def fresh_name() -> str:
    return f"test{secrets.token_hex(6)}"


def awkward_password() -> str:
    return f"s3cr@t/p#ss:{secrets.token_hex(8)}"


def put(url: str, headers: dict[str, str] | None = None):
    with requests.Session() as client:
        client.trust_env = False
        client.put(url, headers=headers, timeout=10).raise_for_status()


@contextmanager
def server_folder():
    """A folder that an unprivileged server can use, which pytest's own are not."""
    with tempfile.TemporaryDirectory(prefix="dsp-server-", dir="/tmp") as name:
        os.chown(name, UID, GID)
        yield Path(name)


def prepare(command: list, folder: Path, **options) -> str:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=START_SECONDS, **options)
    assert done.returncode == 0, f"{command[0]} failed:\n{done.stdout}{done.stderr}"
    return done.stdout


@contextmanager
def running(command: list, folder: Path, probe, stop=signal.SIGKILL, **options):
    """Runs a server, which is ready once `probe` no longer raises."""
    log = folder / "server.log"
    with log.open("wb") as output:
        process = subprocess.Popen(
            command, cwd=folder, stdin=subprocess.DEVNULL, stdout=output, stderr=output, **options
        )
    try:
        deadline = time.monotonic() + START_SECONDS
        while True:
            try:
                probe()
                break
            except Exception as error:
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{command[0]} did not start:\n{log.read_text(errors='replace')}") from error
                time.sleep(0.1)
        yield
    finally:
        process.send_signal(stop)
        try:
            process.wait(10)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
