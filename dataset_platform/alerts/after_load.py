"""Sends alerts right after an operation outside Dagster, without making its caller wait for a slow server.

The sender is this module, run as `python -m dataset_platform.alerts.after_load PROJECT ENVIRONMENT ID`.
"""

import logging
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

from dataset_platform.alerts import SUBSCRIBERS_FILE
from dataset_platform.config.project import DatasetSpec, ProjectConfig

WAIT_SECONDS = 3
"""How long the caller waits for the sender."""
_log = logging.getLogger(__name__)


def alert_after(dataset: DatasetSpec) -> None:
    """Send the alerts that are due. It never raises, and a slow send continues after this process has ended."""
    try:
        if not dataset.project.sends_alerts and not (dataset.table_folder / SUBSCRIBERS_FILE).is_file():
            return
        # Imported here, so that a project without alerts does not wait for it.
        from dataset_platform.alerts.sending import is_anything_due
        from dataset_platform.alerts.state import AlertStore

        if not is_anything_due(dataset):
            return
        sender = threading.Thread(target=_send_in_subprocess, args=(dataset,), daemon=True)
        sender.start()
        sender.join(WAIT_SECONDS)
        if not sender.is_alive() and AlertStore(dataset.table_folder).read_state().waiting_recipients():
            _log.warning("An alert could not be sent, and will be tried again. See: dsp alerts list %s", dataset.id)
    except Exception as error:
        _log.warning("Alerts were not sent (%s). See: dsp alerts send %s", type(error).__name__, dataset.id)


def _send_in_subprocess(dataset: DatasetSpec) -> None:
    project = dataset.project
    command = [sys.executable, "-P", "-m", __name__, str(project.root), project.environment_name, dataset.id]
    no_pipe = subprocess.DEVNULL  # a pipe that the sender held would keep the load's caller waiting
    with suppress(OSError):
        subprocess.run(command, stdin=no_pipe, stdout=no_pipe, stderr=no_pipe, start_new_session=True, check=False)


if __name__ == "__main__":
    from dataset_platform.alerts.sending import AlertSender

    AlertSender(ProjectConfig(Path(sys.argv[1]), sys.argv[2])).send(sys.argv[3])
