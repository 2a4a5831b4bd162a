"""Connections to web APIs."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from dataset_platform.config.models.base import ByType, Section
from dataset_platform.config.models.connections.base import ServerConnection
from dataset_platform.config.models.fields import Headers, Parameters, Scalar, Url
from dataset_platform.config.network import may_hold_secrets, refuse_remote_http


class ApiKeyAuth(Section):
    type: Literal["api_key"]
    """The kind of login."""
    key: Scalar
    """The key."""
    name: Scalar = "X-API-Key"
    """The header or parameter that carries it."""
    send_in: Literal["header", "query"] = "header"
    """Where it goes."""


class BasicAuth(Section):
    type: Literal["basic"]
    """The kind of login."""
    user: Scalar
    """Who logs in."""
    password: Scalar = ""
    """The user's password."""


class BearerAuth(Section):
    type: Literal["bearer"]
    """The kind of login."""
    token: Scalar
    """Sent as `Authorization: Bearer`."""


class OAuth2Auth(Section):
    type: Literal["oauth2"]
    """The kind of login: OAuth2 client credentials. The token is renewed when it expires or is refused."""
    token_url: Url
    """Where tokens are given out."""
    client_id: Scalar
    """The application's id."""
    client_secret: Scalar
    """The application's secret."""
    scope: Scalar | None = None
    """The scopes to ask for, with spaces between them."""
    audience: Scalar | None = None
    """For servers that need to know which API the token is for."""
    send_in: Literal["body", "header"] = "body"
    """Whether the id and secret go in the form, or in a Basic header."""


RestAuth = ApiKeyAuth | BasicAuth | BearerAuth | OAuth2Auth


class HttpConnection(ServerConnection):
    ca_file: str | None = None
    """The certificates to trust, instead of the system's authorities."""


class RestConnection(HttpConnection):
    type: Literal["rest"]
    """The kind of connection: an API that answers in JSON."""
    base_url: Url
    """What every endpoint starts with."""
    endpoint: Scalar = ""
    """For datasets that state none, and for `dsp discover`."""
    params: Parameters = Field(default_factory=dict)
    """Query parameters of every request."""
    headers: Headers = Field(default_factory=dict)
    """Headers of every request."""
    auth: Annotated[RestAuth, ByType()] | None = None
    """How to log in."""
    other_hosts: tuple[Url, ...] = ()
    """Further servers that links and redirects may lead to. They get none of the login, headers or parameters."""
    allow_http: bool = False
    """Let the login and other secrets go to another host over http://, unencrypted."""

    @property
    def sends_secrets(self) -> bool:
        return bool(self.auth) or may_hold_secrets([self.base_url, f"/{self.endpoint}"], self.headers, self.params)

    @model_validator(mode="after")
    def _is_encrypted(self) -> Self:
        if self.sends_secrets:
            refuse_remote_http("base_url", self.base_url, allow_http=self.allow_http)
        if isinstance(self.auth, OAuth2Auth):
            refuse_remote_http("auth.token_url", self.auth.token_url, allow_http=self.allow_http)
        return self


class SalesforceConnection(HttpConnection):
    type: Literal["salesforce"]
    """The kind of connection."""
    url: Url
    """The org's My Domain, as in https://acme.my.salesforce.com."""
    client_id: Scalar
    """The connected app's consumer key."""
    client_secret: Scalar | None = None
    """Its consumer secret, for the client credentials flow."""
    user: Scalar | None = None
    """For the JWT flow, the user to act as."""
    private_key: str | None = None
    """For the JWT flow, the app's key as PEM text."""
    private_key_file: str | None = None
    """For the JWT flow, the app's key as a file."""
    passphrase: Scalar | None = None
    """If the key is encrypted."""
    api_version: Scalar = Field("67.0", pattern=r"^\d{2,3}\.0$")
    """The version of Salesforce's API."""

    @model_validator(mode="after")
    def _has_one_flow(self) -> Self:
        has_key = bool(self.private_key or self.private_key_file)
        if bool(self.client_secret) == has_key or has_key != bool(self.user):
            raise ValueError("needs either a client_secret, or a user with a private_key or private_key_file")
        return self

    @model_validator(mode="after")
    def _is_encrypted(self) -> Self:
        refuse_remote_http("url", self.url)
        return self


class BusinessCentralConnection(HttpConnection):
    type: Literal["business_central"]
    """The kind of connection."""
    tenant: Scalar
    """The Entra tenant's id or domain."""
    environment: Scalar = "Production"
    """The environment's name."""
    client_id: Scalar
    """The Entra application's id."""
    client_secret: Scalar
    """Its secret."""
    company: Scalar | None = None
    """For datasets that state none: a company's name or id."""
    base_url: Url = "https://api.businesscentral.dynamics.com"
    """The server of the API."""
    login_url: Url = "https://login.microsoftonline.com"
    """The server that gives out tokens."""
    allow_http: bool = False
    """Let the token go to a base_url on another host over http://, unencrypted."""

    @model_validator(mode="after")
    def _is_encrypted(self) -> Self:
        refuse_remote_http("base_url", self.base_url, allow_http=self.allow_http)
        refuse_remote_http("login_url", self.login_url)
        return self
