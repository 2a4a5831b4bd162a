"""Alerts: how they are sent, in platform.yaml, and who gets them, in a dataset's file."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from dataset_platform.config.models.base import ByType, Section, Violations
from dataset_platform.config.models.fields import Headers, Scalar, Url, one_or_many
from dataset_platform.config.network import refuse_remote_http
from dataset_platform.text import did_you_mean

AlertTopic = Literal["failures", "quality"]
ALERT_TOPICS: tuple[AlertTopic, ...] = ("failures", "quality")
TEAM_PREFIX = "team:"
_ADDRESS = r"[\w.%+-]+@[\w.-]+\.[A-Za-z]{2,}"


def _matching(pattern: str, rule: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(rule)  # without the text, which may be a webhook's URL in the wrong place
        return text

    return AfterValidator(check)


def _topics(value: object) -> object:
    word = str(value).lower()
    return ALERT_TOPICS if value is None or word == "true" else () if word == "false" else one_or_many(value)


Name = Annotated[str, _matching(r"\w+", "a name has only ASCII letters, digits and _")]
TeamMember = Annotated[str, _matching(rf"{_ADDRESS}|\w+", "must be an email address, or the name of a channel")]
Members = Annotated[tuple[TeamMember, ...], BeforeValidator(one_or_many, json_schema_input_type=str | list[str])]
Subscriber = Annotated[
    str, _matching(rf"{_ADDRESS}|({TEAM_PREFIX})?\w+", "must be an email address, team:NAME, or the name of a channel")
]
Topics = Annotated[
    tuple[AlertTopic, ...], BeforeValidator(_topics, json_schema_input_type=bool | AlertTopic | list[AlertTopic] | None)
]
_VARIABLE = rf"\$\{{\w+(?::-{_ADDRESS})?\}}"
Sender = Annotated[str, _matching(f"{_ADDRESS}|{_VARIABLE}", "must be an email address, without a name")]


class MailServer(Section):
    host: Scalar = Field(min_length=1)
    """The SMTP server's name or address."""
    port: int | None = Field(None, ge=1, le=65_535)
    """By default 587 with starttls, 465 with tls, and 25 with none."""
    security: Literal["starttls", "tls", "none"] = "starttls"
    """How the connection is encrypted. The server's certificate is verified."""
    from_: Sender = Field(alias="from")
    """The address that alerts come from."""
    user: Scalar | None = None
    """Who logs in, if the server wants a login."""
    password: Scalar | None = None
    """The user's password."""

    @model_validator(mode="after")
    def _whole_login(self) -> Self:
        if bool(self.user) != bool(self.password):
            raise ValueError("user and password go together")
        return self


class HttpChannel(Section):
    allow_http: bool = False
    """Let an http:// URL be on another host. The URL, its headers and the alerts then travel unencrypted."""

    @model_validator(mode="after")
    def _is_encrypted(self) -> Self:
        refuse_remote_http("url", getattr(self, "url", None), allow_http=self.allow_http)
        return self


class SlackChannel(HttpChannel):
    type: Literal["slack"]
    """The kind of channel."""
    url: Url
    """The URL of an incoming webhook. It is a secret: write ${NAME}."""


class TeamsChannel(Section):
    type: Literal["teams"]
    """The kind of channel."""
    url: Url
    """The URL of a workflow that posts webhook requests to a channel. It is a secret: write ${NAME}."""


class WebhookChannel(HttpChannel):
    type: Literal["webhook"]
    """The kind of channel."""
    url: Url
    """Where each alert is posted, as JSON."""
    headers: Headers = Field(default_factory=dict)
    """Sent with each request, such as Authorization."""


Channel = SlackChannel | TeamsChannel | WebhookChannel


class AlertSettings(Section):
    mail: MailServer | None = None
    """The server that sends email."""
    channels: dict[Name, Annotated[Channel, ByType()]] = Field(default_factory=dict)
    """Slack channels, Teams channels and webhooks, by name."""
    teams: dict[Name, Members] = Field(default_factory=dict)
    """Who team:NAME is: email addresses, and names of channels."""
    dagster_url: str | None = Field(None, pattern=r"^(https?://[^\s<>|@$]+|\$\{\w+(:-https?://[^\s<>|@$]+)?\})$")
    """Where people open Dagster, for links to runs. `dsp dev` uses its own address."""
    timeout_seconds: float = Field(10, gt=0, le=15)
    """How long a server may stay silent. One message may take twice as long in all."""

    @property
    def can_send(self) -> bool:
        return bool(self.mail or self.channels)

    @model_validator(mode="after")
    def _known_members(self) -> Self:
        for team, members in self.teams.items():
            for name in members:
                if "@" not in name and name not in self.channels:
                    raise ValueError(f'teams.{team}: there is no channel "{name}".{did_you_mean(name, self.channels)}')
        return self


class DatasetAlerts(Section):
    owner: Topics = ALERT_TOPICS
    """What the owner is told: by default both topics. `false` opts out."""
    subscribers: dict[Subscriber, Topics] = Field(default_factory=dict)
    """Email addresses, channels and team:NAME, each with one topic, a list, `true` for both, or `false`."""


def validate_alerts(alerts: DatasetAlerts, settings: AlertSettings) -> Violations:
    """An owner who cannot be reached is no mistake: projects had owners before they had alerts."""
    for name in alerts.subscribers:
        kind, known = ("team", settings.teams) if name.startswith(TEAM_PREFIX) else ("channel", settings.channels)
        if "@" not in name and (bare := name.removeprefix(TEAM_PREFIX)) not in known:
            advice = did_you_mean(bare, known)
            yield ("alerts", "subscribers", name), f'platform.yaml has no {kind} "{bare}" in alerts.{kind}s.{advice}'
