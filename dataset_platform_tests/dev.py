"""`dsp dev` with the real daemon, and waiting for what it does."""

import os
import re
import signal
import subprocess
import time
from contextlib import contextmanager, suppress

import httpx
import psutil

from dataset_platform_tests.projects import DSP
from dataset_platform_tests.servers.processes import free_ports

TIMEOUT_SECONDS = 180


def eventually(condition, timeout_seconds=TIMEOUT_SECONDS):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.5)


@contextmanager
def dev(root, stop=signal.SIGTERM):
    port, site_port = free_ports(2)
    log = root / "dev.log"
    with log.open("w") as output:
        command = [DSP, "--project", root, "dev", "--port", str(port), "--site-port", str(site_port)]
        process = subprocess.Popen(command, stdout=output, stderr=output, start_new_session=True)
    try:
        eventually(lambda: "Dagster is at" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        family = psutil.Process(process.pid).children(recursive=True)
        listening = {c.laddr.ip for p in family if p.is_running() for c in p.net_connections() if c.status == "LISTEN"}
        assert listening == {"127.0.0.1"}
        login = re.search(r"It works once: (\S+)", log.read_text())[1]
        assert httpx.get(login, trust_env=False, timeout=TIMEOUT_SECONDS).headers["location"] == "/"
        yield f"http://127.0.0.1:{port}", family
        process.send_signal(stop)
        assert process.wait(TIMEOUT_SECONDS) == (0 if stop == signal.SIGTERM else -stop)
    except BaseException:
        print(log.read_text())
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        raise
