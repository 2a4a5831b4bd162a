"""`python -m dataset_platform.alerts PROJECT ID` sends one dataset's alerts, in a process that may outlive the load."""

import sys
from pathlib import Path

from dataset_platform.alerts.sending import AlertSender
from dataset_platform.config.project import ProjectConfig

if __name__ == "__main__":
    AlertSender(ProjectConfig(Path(sys.argv[1]))).send(sys.argv[2])
