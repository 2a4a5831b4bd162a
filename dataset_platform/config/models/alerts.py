"""The `alerts` sections: how alerts are sent, in platform.yaml, and who gets them, in a dataset's file."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from dataset_platform.config.models.base import ByType, Section, Violations
from dataset_platform.config.models.fields import (
    EMAIL_PATTERN,
    ONE_OR_MANY,
    Headers,
    Scalar,
    Url,
    matching,
    one_or_many,
)
from dataset_platform.config.network import refuse_remote_http
from dataset_platform.text import did_you_mean

AlertTopic = Literal["failures", "quality"]
ALERT_TOPICS: tuple[AlertTopic, ...] = ("failures", "quality")
TEAM_PREFIX = "team:"


def _topics(value: object) -> object:
    """`true` and an empty value stand for all topics, and `false` for none."""
    word = str(value).lower()
    if value is None or word == "true":
        return ALERT_TOPICS
    return () if word == "false" else one_or_many(value)


Topics = Annotated[
    tuple[AlertTopic, ...], BeforeValidator(_topics, json_schema_input_type=bool | AlertTopic | list[AlertTopic] | None)
]
Name = Annotated[str, matching(r"(?a)\w+", "a name has only ASCII letters, digits and _")]
TeamMember = Annotated[str, matching(rf"(?a){EMAIL_PATTERN}|\w+", "must be an email address, or the name of a channel")]
Subscriber = Annotated[
    str,
    matching(
        rf"(?a){EMAIL_PATTERN}|({TEAM_PREFIX})?\w+", "must be an email address, team:NAME, or the name of a channel"
    ),
]
_EMAIL_VARIABLE = rf"\$\{{(?:\w+|file:[^}}:]+)(?::-{EMAIL_PATTERN})?\}}"
Sender = Annotated[str, matching(f"(?a){EMAIL_PATTERN}|{_EMAIL_VARIABLE}", "must be an email address, without a name")]


class MailServer(Section):
    """The SMTP server that sends alerts by email."""

    host: Scalar = Field(min_length=1)
    """The SMTP server's host name or address."""
    port: int | None = Field(None, ge=1, le=65_535)
    """By default 587 with starttls, 465 with tls, and 25 with none."""
    security: Literal["starttls", "tls", "none"] = "starttls"
    """How the connection is encrypted. The server's certificate is verified."""
    from_: Sender = Field(alias="from")
    """The sender's address."""
    user: Scalar | None = None
    """The user name, if the server needs a login."""
    password: Scalar | None = None
    """The user's password."""

    @model_validator(mode="after")
    def _has_user_and_password(self) -> Self:
        if bool(self.user) != bool(self.password):
            raise ValueError("user and password go together")
        return self


class HttpChannel(Section):
    """The base of the channels whose `url` may be plain http."""

    allow_http: bool = False
    """Allow an http:// URL on another host. The URL, its headers and the alerts are then sent unencrypted."""

    @model_validator(mode="after")
    def _is_encrypted(self) -> Self:
        refuse_remote_http("url", getattr(self, "url", None), allow_http=self.allow_http)
        return self


class SlackChannel(HttpChannel):
    """A Slack channel."""

    type: Literal["slack"]
    """The channel type."""
    url: Url
    """The URL of an incoming webhook. It is a secret: write ${NAME}."""


class TeamsChannel(Section):
    """A Microsoft Teams channel."""

    type: Literal["teams"]
    """The channel type."""
    url: Url
    """The URL of a workflow that posts webhook requests to a channel. It is a secret: write ${NAME}."""


class WebhookChannel(HttpChannel):
    """An HTTP endpoint that takes alerts as JSON."""

    type: Literal["webhook"]
    """The channel type."""
    url: Url
    """The URL that each alert is posted to, as JSON."""
    headers: Headers = Field(default_factory=dict)
    """Headers for each request, such as Authorization."""


Channel = SlackChannel | TeamsChannel | WebhookChannel


class AlertSettings(Section):
    """The `alerts` section of platform.yaml: how alerts are sent."""

    mail: MailServer | None = None
    """The server that sends email."""
    channels: dict[Name, Annotated[Channel, ByType()]] = Field(default_factory=dict)
    """Slack channels, Teams channels and webhooks, by name."""
    teams: dict[Name, Annotated[tuple[TeamMember, ...], ONE_OR_MANY]] = Field(default_factory=dict)
    """The members of each team:NAME: email addresses and channel names."""
    dagster_url: str | None = Field(
        None, pattern=r"^(https?://[^\s<>|@$]+|\$\{(\w+|file:[^}:]+)(:-https?://[^\s<>|@$]+)?\})$"
    )
    """The URL of Dagster's UI, for links to runs. `dsp dev` uses its own address."""
    timeout_seconds: float = Field(10, gt=0, le=15)
    """How long to wait for a server's response. One message may take twice as long in total."""

    @property
    def can_send(self) -> bool:
        return bool(self.mail or self.channels)

    @model_validator(mode="after")
    def _members_exist(self) -> Self:
        for team, members in self.teams.items():
            for name in members:
                if "@" not in name and name not in self.channels:
                    raise ValueError(f'teams.{team}: there is no channel "{name}".{did_you_mean(name, self.channels)}')
        return self


class DatasetAlerts(Section):
    """The `alerts` section of a dataset: who gets its alerts."""

    owner: Topics = ALERT_TOPICS
    """The topics that the owner gets: by default both. `false` opts out."""
    subscribers: dict[Subscriber, Topics] = Field(default_factory=dict)
    """Email addresses, channels and team:NAME, each with one topic, a list, `true` for both, or `false`."""


def validate_alerts(alerts: DatasetAlerts, settings: AlertSettings) -> Violations:
    """Subscribed teams and channels must exist. The owner's team need not, since `owner` is useful without alerts."""
    for subscriber in alerts.subscribers:
        if "@" in subscriber:
            continue
        is_team = subscriber.startswith(TEAM_PREFIX)
        kind = "team" if is_team else "channel"
        known = settings.teams if is_team else settings.channels
        name = subscriber.removeprefix(TEAM_PREFIX)
        if name not in known:
            message = f'platform.yaml has no {kind} "{name}" in alerts.{kind}s.{did_you_mean(name, known)}'
            yield ("alerts", "subscribers", subscriber), message
