"""The services of deploy/compose.yaml, with its commands and configuration files, as plain processes on loopback."""

import os
import secrets
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import requests
import yaml

from dataset_platform_tests.dev import eventually
from dataset_platform_tests.projects import REPOSITORY
from dataset_platform_tests.servers.processes import HOST, free_ports, fresh_name, prepare, program

DEPLOY = REPOSITORY / "deploy"
SERVICES = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
LISTENERS = ("code", "webserver", "viewer", "api", "redis", "ui", "public", "http", "health")
WORKERS = ("worker1", "worker2")


class Stack:
    """Each process has a home and a temporary folder of its own, as it would on a machine of its own."""

    def __init__(self, folder: Path, project: Path, postgres_url: str):
        self.folder, self.project, self.processes = folder, project, {}
        self.ports = dict(zip(LISTENERS, free_ports(len(LISTENERS)), strict=True))
        self.ui, self.public = (f"https://{HOST}:{self.ports[name]}" for name in ("ui", "public"))
        self.passwords = {name: fresh_name() for name in ("olga", "omar", "vera", "redis")}
        self.variables = {
            "DAGSTER_POSTGRES_URL": postgres_url.replace("postgresql:", "postgresql+psycopg2:"),
            "DSP_REDIS_URL": f"redis://:{self.passwords['redis']}@{HOST}:{self.ports['redis']}/0",
            "DSP_CODE_HOST": HOST,
            "DSP_CODE_PORT": str(self.ports["code"]),
            "DSP_PROJECT": str(project),
            "DSP_PUBLIC_URL": self.public,
            "DSP_PROXY_SECRET": secrets.token_hex(24),
            "PYTHONDONTWRITEBYTECODE": "",
        }

    def start(self):
        redis = ["--bind", HOST, "--port", str(self.ports["redis"]), "--requirepass", self.passwords["redis"]]
        self._spawn("redis", [program("redis-server"), *redis, "--dir", self.home("redis")])
        self._start_proxy()
        for service in ("migrate", "code", "api"):
            self._service(service)
        assert self.processes["migrate"].wait(180) == 0
        for worker in WORKERS:
            self._service("worker", worker, "--hostname", worker)
        eventually(lambda: "Started Dagster code proxy server" in self.log("code"))
        for service in ("daemon", "webserver", "viewer"):
            self._service(service)
        for user in ("olga", "vera"):
            eventually(lambda user=user: self.call(f"{self.ui}/server_info", user).ok)
        eventually(lambda: self.call(f"{self.public}/health").ok)

    def start_site(self):
        """Only the proxy and `dsp serve`."""
        self._service("api")
        self._start_proxy()
        eventually(lambda: self.call(f"{self.public}/health").ok)

    def kill(self, name):
        with suppress(ProcessLookupError):
            os.killpg(self.processes[name].pid, signal.SIGKILL)
        self.processes.pop(name).wait()

    def stop(self):
        for name in reversed(list(self.processes)):
            self.kill(name)

    def home(self, name) -> Path:
        home = self.folder / name
        if not home.exists():
            home.mkdir(parents=True)
            for file in ("dagster.yaml", "workspace.yaml"):
                shutil.copy(DEPLOY / file, home)
            (home / "tmp").mkdir()
        return home

    def log(self, name) -> str:
        return (self.home(name) / "log").read_text(errors="replace")

    def call(self, url, user=None, json=None, headers=None, password=None) -> requests.Response:
        with requests.Session() as client:
            client.trust_env, client.verify = False, str(self._authority)
            client.auth = (user, password or self.passwords[user]) if user else None
            return client.request("POST" if json else "GET", url, json=json, headers=headers, timeout=120)

    def graphql(self, user, query, **variables):
        reply = self.call(f"{self.ui}/graphql", user, {"query": query, "variables": variables}, {"Origin": self.ui})
        assert reply.ok, reply.text
        return next(iter(reply.json()["data"].values()))

    @property
    def _authority(self) -> Path:
        return self.home("proxy") / ".local/share/caddy/pki/authorities/local/root.crt"

    def _start_proxy(self):
        caddy, home = program("caddy"), self.home("proxy")
        hashing = [caddy, "hash-password", "--bcrypt-cost", "4", "--plaintext"]
        users = (f"{name} {prepare([*hashing, self.passwords[name]], home)}" for name in ("olga", "omar", "vera"))
        (home / "users").write_text("".join(users))
        variables = {f"DSP_{name.upper()}": f"{HOST}:{self.ports[name]}" for name in ("webserver", "viewer", "api")}
        variables |= {f"DSP_{name.upper()}_PORT": str(self.ports[name]) for name in ("http", "health")}
        variables |= {"DSP_BIND": HOST, "DSP_UI_URL": self.ui, "DSP_TLS": "internal", "DSP_OPERATORS": "olga omar"}
        self._spawn("proxy", [caddy, "run", "--config", DEPLOY / "Caddyfile"], DSP_USERS=home / "users", **variables)
        eventually(lambda: "certificate obtained" in self.log("proxy") or self.processes["proxy"].poll() is not None)

    def _service(self, service, name=None, *more):
        name = name or service
        text = SERVICES[service]["command"].replace("0.0.0.0", HOST).replace("/opt/dagster", str(self.home(name)))
        first, *rest = shlex.split(text)
        if service in self.ports:
            rest[rest.index("--port") + 1] = str(self.ports[service])
        self._spawn(name, [Path(sys.executable).with_name(first), *rest, *more])

    def _spawn(self, name, command, **variables):
        home = self.home(name)
        inherited = {key: value for key, value in os.environ.items() if not key.startswith("XDG_")}
        own = {"HOME": home, "DAGSTER_HOME": home, "TMPDIR": home / "tmp"}
        with (home / "log").open("wb") as log:
            self.processes[name] = subprocess.Popen(
                command,
                cwd=self.project,
                env=inherited | self.variables | own | variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
