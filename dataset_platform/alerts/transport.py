"""Sends one message through Apprise, in bounded time, formatted so that no service reads its text as markup.

What Apprise logs and what a server answers may hold secrets and values. So it is never shown, only searched for known
causes of failure.
"""

import logging
import re
import threading
from collections.abc import Callable
from html import escape
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

from apprise import AppriseAsset, NotifyFormat, NotifyType
from apprise.plugins.custom_json import NotifyJSON
from apprise.plugins.email import NotifyEmail
from apprise.plugins.slack import NotifySlack
from apprise.plugins.workflows import NotifyWorkflows

from dataset_platform.alerts.content import Alert
from dataset_platform.alerts.subscriptions import unreachable_reason
from dataset_platform.config.environment import expand_variables
from dataset_platform.config.models.alerts import HttpChannel, MailServer, WebhookChannel
from dataset_platform.config.network import is_remote_http
from dataset_platform.config.project import ProjectConfig
from dataset_platform.connections.certificates import https_ca_file
from dataset_platform.errors import ConfigError, PlatformError

NAME = "Dataset Platform"
MAX_SLACK_TEXT_LENGTH = 3000
MAX_TEAMS_TEXT_LENGTH = 4000
_TYPES = {
    "failing": NotifyType.FAILURE,
    "recovered": NotifyType.SUCCESS,
    "changed": NotifyType.INFO,
    "test": NotifyType.INFO,
}
_MAIL_MODES = {"starttls": "starttls", "tls": "ssl", "none": "insecure"}
_SLACK_URL = r"(https?://[^/]+/services)/(\w+)/(\w+)/(\w+)/?"
_TEAMS_PATH = r"(/powerautomate/automations/direct(?:/cu/(\d+))?)?/workflows/([\w-]+)/triggers/manual/paths/invoke/?"

Options = dict[str, Any]


def _post(alert: Alert, recipient: str, project: ProjectConfig) -> bool:
    """Secrets are read here, and only those of this recipient's server."""

    def read(setting: str) -> str:
        return expand_variables(setting, project.root)

    settings = project.platform.alerts
    options: Options = {
        "asset": AppriseAsset(app_id=NAME),
        "redirect": False,
        "cto": settings.timeout_seconds,  # to connect
        "rto": settings.timeout_seconds,  # to read
    }
    if settings.mail and "@" in recipient:
        return _mail(alert, recipient, settings.mail, read, options)
    channel = settings.channels[recipient]
    key = f"alerts.channels.{recipient}.url"
    url = read(channel.url).strip()
    if not re.match(r"(?i)https?://[^\s/?#]", url):
        raise ConfigError(f"{key} must start with https:// or http://.")
    if isinstance(channel, HttpChannel) and is_remote_http(url) and not channel.allow_http:
        raise ConfigError(f"{key} is plain http to another host. Use https://, or set allow_http: true beside it.")
    if isinstance(channel, WebhookChannel):
        headers = {name: read(value) for name, value in channel.headers.items() if value is not None}
        return _webhook(alert, url, options | {"headers": headers})
    if channel.type == "slack":
        return _slack(alert, url, key, options)
    return _teams(alert, url, key, options)


def _send(service: Any, alert: Alert, title: str, body: str) -> bool:
    # requests takes a file here, and would use its own list instead of the system's. Mail only asks whether it is set.
    service.verify_certificate = https_ca_file()
    return bool(service.send(body, title, _TYPES[alert.status], body_format=NotifyFormat.TEXT))


def _mail(alert: Alert, address: str, server: MailServer, read: Callable[[str], str], options: Options) -> bool:
    host = read(server.host)
    options |= {"host": host, "smtp_host": host, "port": server.port, "secure_mode": _MAIL_MODES[server.security]}
    options |= {"from_addr": f"{NAME} <{read(server.from_)}>", "headers": {"Auto-Submitted": "auto-generated"}}
    service = NotifyEmail(**options)
    # Set afterwards, since Apprise would decode them as parts of a URL.
    service.targets = [(False, address)]
    service.user = server.user and read(server.user)
    service.password = server.password and read(server.password)
    return _send(service, alert, alert.title, "\n".join(filter(None, [alert.body, alert.link])) + "\n")


def _slack(alert: Alert, url: str, key: str, options: Options) -> bool:
    if not (match := re.fullmatch(_SLACK_URL, url)):
        raise ConfigError(f"{key} is not that of an incoming webhook: https://hooks.slack.com/services/T…/B…/…")
    footer = f"<{escape(alert.link, quote=False)}|Open in Dagster>" if alert.link else NAME
    options |= {"token_a": match[2], "token_b": match[3], "token_c": match[4], "tokens": {"footer": footer}}
    service = NotifySlack(template=str(Path(__file__).with_name("slack.json")), include_image=False, **options)
    service.webhook_url = match[1]
    body = escape(alert.body, quote=False)
    if len(body) > MAX_SLACK_TEXT_LENGTH:
        body = re.sub(r"&\w*$", "", body[: MAX_SLACK_TEXT_LENGTH - 1]) + "…"  # the cut may split an entity
    return _send(service, alert, escape(alert.title, quote=False), body)


def _teams(alert: Alert, url: str, key: str, options: Options) -> bool:
    parts = urlsplit(url)
    match = re.fullmatch(_TEAMS_PATH, parts.path)
    query = parse_qs(parts.query)
    if not match or parts.scheme != "https" or "sig" not in query:
        raise ConfigError(f"{key} is not that of a workflow: https://…/workflows/…/triggers/manual/paths/invoke?…")

    class Card(NotifyWorkflows):
        """Sends our card. Apprise's own reads its text as Markdown, and turns parts of it into mentions."""

        def gen_payload(self, *_: Any, **__: Any) -> dict[str, Any]:
            return _card(alert)

    options |= {"host": parts.netloc, "workflow": match[3], "signature": query["sig"][0], "routing_id": match[2]}
    options |= {"power_automate": bool(match[1]), "version": query.get("api-version", [None])[0]}
    service = Card(**options)  # type: ignore[no-untyped-call]
    return _send(service, alert, alert.title, alert.body)


def _card(alert: Alert) -> dict[str, Any]:
    def line(text: str, **style: str) -> dict[str, Any]:
        return {"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": text, **style}]}

    body = alert.body if len(alert.body) <= MAX_TEAMS_TEXT_LENGTH else f"{alert.body[:MAX_TEAMS_TEXT_LENGTH]}…"
    card = {
        "type": "AdaptiveCard",
        "version": "1.4",
        "body": [line(alert.title, weight="Bolder", size="Medium"), *map(line, filter(None, body.splitlines()))],
        "actions": [{"type": "Action.OpenUrl", "title": "Open in Dagster", "url": alert.link}] if alert.link else [],
        "msteams": {"width": "full"},
    }
    attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "contentUrl": None, "content": card}
    return {"type": "message", "attachments": [attachment]}


def _webhook(alert: Alert, url: str, options: Options) -> bool:
    parts = urlsplit(url)
    options |= {"host": parts.netloc.rpartition("@")[2], "user": parts.username, "password": parts.password}
    options |= {
        "secure": parts.scheme == "https",
        "fullpath": f"{parts.path}?{parts.query}" if parts.query else parts.path,
    }
    payload = {"dataset": alert.dataset, "status": alert.status, "link": alert.link, "incidents": alert.incidents}
    return _send(NotifyJSON(payload=payload, **options), alert, alert.title, alert.body)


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
    """A message did not reach its server. The reason holds no secret and no value."""

    def __init__(self, reason: str, *, is_timeout: bool = False) -> None:
        super().__init__(reason)
        self.is_timeout = is_timeout


class _SendThread(threading.Thread):
    """One send, which its caller can stop waiting for. It collects what the libraries log meanwhile."""

    def __init__(self, alert: Alert, recipient: str, project: ProjectConfig) -> None:
        super().__init__(daemon=True)
        self._message = alert, recipient, project
        self.logged: list[str] = []
        self.failure: str | None = _TIMED_OUT

    def run(self) -> None:
        try:
            self.failure = None if _post(*self._message) else _known_cause(self.logged)
        except ConfigError as error:
            self.failure = str(error)
        except Exception as error:
            self.failure = f"Its settings cannot be used ({type(error).__name__})."


def send_alert(alert: Alert, recipient: str, project: ProjectConfig) -> None:
    """Send one message, or raise AlertNotSent."""
    project.environment.require("alerts")
    settings = project.platform.alerts
    if reason := unreachable_reason(recipient, settings):
        raise AlertNotSent(reason)
    for name in ("apprise", "urllib3.connectionpool", "urllib3.connection"):
        logging.getLogger(name).addFilter(_divert_to_send_thread)
    logger = logging.getLogger("apprise")
    level = logger.level
    sending = _SendThread(alert, recipient, project)
    logger.setLevel(logging.DEBUG)  # only at this level does it log why a send failed
    try:
        sending.start()
        sending.join(2 * settings.timeout_seconds + 1)
    finally:
        logger.setLevel(level)
    if failure := sending.failure:
        raise AlertNotSent(failure, is_timeout=failure == _TIMED_OUT)


def _divert_to_send_thread(record: logging.LogRecord) -> bool:
    """A logging filter that keeps the records of a send out of the process's logs."""
    if isinstance(thread := threading.current_thread(), _SendThread):
        thread.logged.append(record.getMessage())
        return False
    return True


def _known_cause(logged: list[str]) -> str:
    lines = [line for line in logged if line.startswith(("Socket Exception", "Failed to send"))]
    for pattern, reason in _CAUSES.items():
        for line in lines:
            if match := re.search(pattern, line):
                return reason.format(*match.groups())
    return "The connection to the server failed."
