"""Runs `dsp` with a fault at its nth step that touches the disk: python faulty.py FAULT N ARGUMENTS...

The steps are found by an audit hook, so a step that is added later is covered too. With N = 0 it prints them all.
"""

import errno
import os
import signal
import sys
import time
from contextlib import nullcontext
from pathlib import Path

from dataset_platform.cli.main import main
from dataset_platform.loading import transaction

fault, at = sys.argv[1], sys.argv[2]
del sys.argv[1:3]
root, steps = str(Path.cwd()), []


def strike(event, arguments):
    if event not in ("open", "os.link", "os.rename", "os.remove", "os.mkdir"):
        return
    if event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR) and not str(arguments[0]).endswith("_log"):
        return
    path = str(arguments[1] if event in ("os.link", "os.rename") else arguments[0])
    if not path.startswith(root) or path.endswith(".lock") or (event == "os.mkdir" and Path(path).is_dir()):
        return
    if event == "os.mkdir" and not Path(path).parent.is_dir():
        return
    steps.append(f"{event} {path}")
    if fault == "pause":
        if at in steps[-1] and not any(at in step for step in steps[:-1]):
            print("paused", file=sys.stderr, flush=True)
            while not Path(root, "go").exists():
                time.sleep(0.01)
    elif fault == "full":
        if 0 < int(at) <= len(steps) and event != "os.remove":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    elif len(steps) == int(at):
        os.kill(os.getpid(), {"kill": signal.SIGKILL, "cancel": signal.SIGTERM}[fault])


if os.environ.get("WITHOUT_LOCK"):
    transaction.writer_lock = lambda _: nullcontext()
sys.addaudithook(strike)
try:
    main()
finally:
    if at == "0":
        print(*steps, sep="\n", file=sys.stderr)
