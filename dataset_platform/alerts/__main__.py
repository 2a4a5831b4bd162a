"""Sends one dataset's alerts, in a process that may outlive the load: PROJECT ID."""

import sys
from pathlib import Path

from dataset_platform.alerts.sending import AlertSender
from dataset_platform.config.project import ProjectConfig

AlertSender(ProjectConfig(Path(sys.argv[1]))).send(sys.argv[2])
