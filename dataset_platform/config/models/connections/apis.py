"""Connections to web APIs: REST with its authentication methods, Salesforce and Business Central."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from dataset_platform.config.environment import validate_secret_reference
from dataset_platform.config.models.base import ByType, Section
from dataset_platform.config.models.connections.base import ServerConnection
from dataset_platform.config.models.fields import Headers, Parameters, Scalar, Url
from dataset_platform.config.network import may_hold_secrets, refuse_remote_http


class ApiKeyAuth(Section):
    """Authentication with an API key."""

    type: Literal["api_key"]
    """The authentication method."""
    key: Scalar
    """The API key."""
    name: Scalar = "X-API-Key"
    """The name of the header or parameter that carries the key."""
    send_in: Literal["header", "query"] = "header"
    """Whether the key is sent as a header or as a query parameter."""


class BasicAuth(Section):
    """HTTP Basic authentication."""

    type: Literal["basic"]
    """The authentication method."""
    user: Scalar
    """The user name."""
    password: Scalar = ""
    """The user's password."""


class BearerAuth(Section):
    """Authentication with a fixed bearer token."""

    type: Literal["bearer"]
    """The authentication method."""
    token: Scalar
    """The token, sent as `Authorization: Bearer`."""


class OAuth2Auth(Section):
    """Authentication with OAuth2: by a refresh token if there is one, and otherwise by client credentials."""

    type: Literal["oauth2"]
    """The authentication method: OAuth2. The access token is renewed when it expires or is refused."""
    token_url: Url
    """The token endpoint."""
    client_id: Scalar
    """The application's id."""
    client_secret: Scalar | None = None
    """The application's secret. With a refresh token, a public client needs none."""
    refresh_token: Annotated[str, AfterValidator(validate_secret_reference)] | None = None
    """A refresh token, as ${NAME}. If the server rotates it, the lake keeps its successors."""
    scope: Scalar | None = None
    """The scopes to request, separated by spaces."""
    audience: Scalar | None = None
    """The API that the token is for, if the server needs it."""
    send_in: Literal["body", "header"] = "body"
    """Whether the id and secret are sent in the form body or in a Basic header."""

    @model_validator(mode="after")
    def _has_a_secret(self) -> Self:
        if self.client_secret is None and self.refresh_token is None:
            raise ValueError("needs a client_secret, a refresh_token or both")
        return self


RestAuth = ApiKeyAuth | BasicAuth | BearerAuth | OAuth2Auth


class HttpConnection(ServerConnection):
    """The base of the connections to web APIs."""

    ca_file: str | None = None
    """The certificates to trust, instead of the system's authorities."""
    requests_per_second: float | None = Field(None, ge=0.001, allow_inf_nan=False)
    """The most requests that one process sends, over all of its threads and datasets. By default no limit."""


class RestConnection(HttpConnection):
    """A REST API that returns JSON."""

    type: Literal["rest"]
    """The connection type: an API that returns JSON."""
    base_url: Url
    """The URL that every endpoint is relative to."""
    endpoint: Scalar = ""
    """The default endpoint for datasets and for `dsp discover`."""
    params: Parameters = Field(default_factory=dict)
    """Query parameters for every request."""
    headers: Headers = Field(default_factory=dict)
    """Headers for every request."""
    auth: Annotated[RestAuth, ByType()] | None = None
    """How to authenticate."""
    other_hosts: tuple[Url, ...] = ()
    """Other servers that links and redirects may lead to. They get no credentials, headers or parameters."""
    allow_http: bool = False
    """Allow credentials and other secrets to be sent to another host over http://, unencrypted."""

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
    """A Salesforce org."""

    type: Literal["salesforce"]
    """The connection type."""
    url: Url
    """The org's My Domain, as in https://acme.my.salesforce.com."""
    client_id: Scalar
    """The connected app's consumer key."""
    client_secret: Scalar | None = None
    """For the client credentials flow, the app's consumer secret."""
    user: Scalar | None = None
    """For the JWT flow, the user to act as."""
    private_key: str | None = None
    """For the JWT flow, the app's private key as PEM text."""
    private_key_file: str | None = None
    """For the JWT flow, the app's private key as a file."""
    passphrase: Scalar | None = None
    """The passphrase of an encrypted key."""
    api_version: Scalar = Field("67.0", pattern=r"^\d{2,3}\.0$")
    """The version of Salesforce's API."""
    timeout_seconds: float = Field(180, gt=0, le=86_400)
    """How long to wait for a response. Salesforce takes two minutes to refuse a slow query, which then uses Bulk."""

    @model_validator(mode="after")
    def _has_one_flow(self) -> Self:
        has_key = bool(self.private_key or self.private_key_file)
        is_jwt_flow = has_key and self.user and not self.client_secret
        is_client_credentials_flow = self.client_secret and not has_key and not self.user
        if not is_jwt_flow and not is_client_credentials_flow:
            raise ValueError("needs either a client_secret, or a user with a private_key or private_key_file")
        return self

    @model_validator(mode="after")
    def _is_encrypted(self) -> Self:
        refuse_remote_http("url", self.url)
        return self


class BusinessCentralConnection(HttpConnection):
    """An environment of Dynamics 365 Business Central."""

    type: Literal["business_central"]
    """The connection type."""
    tenant: Scalar
    """The Entra tenant's id or domain."""
    environment: Scalar = "Production"
    """The environment's name."""
    client_id: Scalar
    """The Entra application's id."""
    client_secret: Scalar
    """The application's secret."""
    company: Scalar | None = None
    """The default company for datasets, by name or id."""
    base_url: Url = "https://api.businesscentral.dynamics.com"
    """The API's server."""
    login_url: Url = "https://login.microsoftonline.com"
    """The server that issues tokens."""
    allow_http: bool = False
    """Allow the token to be sent to a base_url on another host over http://, unencrypted."""

    @model_validator(mode="after")
    def _is_encrypted(self) -> Self:
        refuse_remote_http("base_url", self.base_url, allow_http=self.allow_http)
        refuse_remote_http("login_url", self.login_url)
        return self
