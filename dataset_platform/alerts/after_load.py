"""Alerts right after a load or a check that `dsp` or Python made."""

import logging
import subprocess
import sys
import threading
from contextlib import suppress

from dataset_platform.config.project import DatasetSpec

WAIT_SECONDS = 3
_log = logging.getLogger(__name__)


def alert_after(dataset: DatasetSpec) -> None:
    """Never raises. A send that takes long goes on by itself, also once this process has ended."""
    if not dataset.project.platform.alerts.can_send:
        return
    try:
        from dataset_platform.alerts.sending import is_anything_due
        from dataset_platform.alerts.state import AlertStore

        if not is_anything_due(dataset):
            return
        sender = threading.Thread(target=_send_apart, args=(dataset,), daemon=True)
        sender.start()
        sender.join(WAIT_SECONDS)
        if not sender.is_alive() and AlertStore(dataset.table_folder).state().waiting():
            _log.warning("An alert could not be sent, and will be tried again. See: dsp alerts list %s", dataset.id)
    except Exception as error:
        _log.warning("Alerts were not sent (%s). See: dsp alerts send %s", type(error).__name__, dataset.id)


def _send_apart(dataset: DatasetSpec) -> None:
    command = [sys.executable, "-P", "-m", "dataset_platform.alerts", str(dataset.project.root), dataset.id]
    nowhere = subprocess.DEVNULL  # a pipe that it held would keep the load's caller waiting
    with suppress(OSError):
        subprocess.run(command, stdin=nowhere, stdout=nowhere, stderr=nowhere, start_new_session=True, check=False)
