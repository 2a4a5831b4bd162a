"""Sends one message in bounded time, and says why that failed.

What Apprise logs and what a server answers may hold secrets and values. It is only searched for known causes.
"""

import logging
import re
import threading

from dataset_platform.config.project import ProjectConfig
from dataset_platform.delivery.alerts.services import _post
from dataset_platform.delivery.alerts.subscriptions import unreachable_reason
from dataset_platform.delivery.alerts.text import Alert
from dataset_platform.errors import ConfigError, PlatformError

_TIMED_OUT = "The server did not answer in time."
_CAUSES = {
    r"^Failed to send.*error=(\d{3})": "The server answered with HTTP status {}.",
    r"Exception: \((53[045]), b": "The mail server wants another login, or encryption (SMTP status {}).",
    r"Exception: .*\(([45]\d\d), b": "The mail server refused it (SMTP status {}).",
    r"CERTIFICATE_VERIFY_FAILED": "The server's certificate is not trusted. Name its authority in $SSL_CERT_FILE.",
    r"STARTTLS extension not supported": "The mail server does not offer STARTTLS. Check alerts.mail.security.",
    r"AUTH extension not supported": "The mail server takes no login on this connection.",
    r"\[SSL": "No encrypted connection could be made.",
    r"timed out": _TIMED_OUT,
    r"Connection refused": "The server refused the connection.",
    r"not known|name resolution|Failed to resolve": "The server's name is not known.",
}


class AlertNotSent(PlatformError):
    def __init__(self, reason: str, *, is_silence: bool = False) -> None:
        super().__init__(reason)
        self.is_timeout = is_silence


class _SendThread(threading.Thread):
    def __init__(self, alert: Alert, recipient: str, project: ProjectConfig) -> None:
        super().__init__(daemon=True)
        self._message = alert, recipient, project
        self.logged: list[str] = []
        self.failure: str | None = _TIMED_OUT

    def run(self) -> None:
        try:
            self.failure = None if _post(*self._message) else _cause(self.logged)
        except ConfigError as error:
            self.failure = str(error)
        except Exception as error:
            self.failure = f"Its settings cannot be used ({type(error).__name__})."


def send_alert(alert: Alert, recipient: str, project: ProjectConfig) -> None:
    """Raises NotSent, in words that hold no secret and no value."""
    settings = project.platform.alerts
    if reason := unreachable_reason(recipient, settings):
        raise AlertNotSent(reason)
    for name in ("apprise", "urllib3.connectionpool", "urllib3.connection"):
        logging.getLogger(name).addFilter(_keep_back)
    logger = logging.getLogger("apprise")
    level, sending = logger.level, _SendThread(alert, recipient, project)
    logger.setLevel(logging.DEBUG)  # only there does it tell why
    try:
        sending.start()
        sending.join(2 * settings.timeout_seconds + 1)
    finally:
        logger.setLevel(level)
    if failure := sending.failure:
        raise AlertNotSent(failure, is_silence=failure == _TIMED_OUT)


def _keep_back(record: logging.LogRecord) -> bool:
    if isinstance(thread := threading.current_thread(), _SendThread):
        thread.logged.append(record.getMessage())
        return False
    return True


def _cause(logged: list[str]) -> str:
    lines = [line for line in logged if line.startswith(("Socket Exception", "Failed to send"))]
    for pattern, reason in _CAUSES.items():
        for line in lines:
            if found := re.search(pattern, line):
                return reason.format(*found.groups())
    return "The connection to the server failed."
