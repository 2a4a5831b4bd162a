import json
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path

import obstore
import pytest
from obstore.store import S3Store

from dataset_platform_tests.servers.processes import HOST, free_ports, fresh_name, program, put, running, server_folder

PARTS = ("s3", "master", "volume", "filer")


@dataclass(frozen=True)
class S3:
    endpoint: str
    bucket: str
    region: str = "us-east-1"
    access_key_id: str = "dummy-access-key-id"
    secret_access_key: str = "dummy/secret+access-key"

    @property
    def store(self) -> S3Store:
        return S3Store(**vars(self), client_options={"allow_http": True}, retry_config={"max_retries": 0})


def new_bucket(server: S3) -> S3:
    # obstore has no call for this, but can sign the request: a bucket is created by a PUT to its path.
    fresh = replace(server, bucket=fresh_name())
    put(obstore.sign(fresh.store, "PUT", "", timedelta(minutes=5)))
    return fresh


def storage_settings(s3: S3, prefix: str, endpoint: str | None = None) -> dict:
    """The keys of platform.yaml for a lake in the bucket. `endpoint` is that of a proxy."""
    options = {name: value for name, value in vars(s3).items() if name != "bucket"}
    return {"storage": f"s3://{s3.bucket}/{prefix}", "storage_options": options | {"endpoint": endpoint or s3.endpoint}}


@contextmanager
def running_s3():
    listeners = [f"{part}.port{kind}" for part in PARTS for kind in ("", ".grpc")]
    ports = dict(zip(listeners, free_ports(len(listeners)), strict=True))
    server = S3(f"http://{HOST}:{ports['s3.port']}", bucket="")
    credentials = {"accessKey": server.access_key_id, "secretKey": server.secret_access_key}
    identity = {"name": "tester", "credentials": [credentials], "actions": ["Admin", "Read", "Write", "List"]}
    with server_folder() as folder:
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        command = [program("weed"), f"-logdir={folder}", "server", f"-dir={folder}", f"-ip={HOST}", f"-ip.bind={HOST}"]
        command += [f"-{listener}={port}" for listener, port in ports.items()]
        command += ["-s3", "-s3.config=s3.json", "-s3.port.iceberg=0", "-master.telemetry=false"]
        command += [f"-s3.localSocket={folder}/s3.sock", f"-filer.localSocket={folder}/filer.sock"]
        # Without this, a lone master waits to be elected.
        command += ["-master.peers=none"]
        # Every bucket takes volumes of its own.
        command += ["-volume.max=10000", "-volume.minFreeSpace=0"]
        environment = {"HOME": str(folder), "WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}
        try:
            with running(command, folder, lambda: new_bucket(server).store.put("probe", b"x"), env=environment):
                yield server
        finally:
            # No option moves these sockets.
            for part in PARTS:
                Path(f"/tmp/seaweedfs-{part}-grpc-{ports[f'{part}.port.grpc']}.sock").unlink(missing_ok=True)


@pytest.fixture(scope="session")
def s3_server():
    with running_s3() as server:
        yield server


@pytest.fixture
def s3(s3_server):
    return new_bucket(s3_server)
