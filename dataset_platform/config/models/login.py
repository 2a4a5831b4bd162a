"""The `login` section of platform.yaml: how people log in to the site."""

from datetime import timedelta
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from dataset_platform.config.environment import validate_secret_reference
from dataset_platform.config.models.base import Section
from dataset_platform.config.models.fields import ONE_OR_MANY, Duration, Scalar, Url, matching
from dataset_platform.config.network import refuse_remote_http

_HeaderName = Annotated[str, matching(r"[A-Za-z0-9-]+", "must be the name of a header, such as X-Forwarded-User")]


class OpenIdSettings(Section):
    """An OpenID Connect provider."""

    issuer: Url
    """The provider's address, without /.well-known/openid-configuration. May hold ${NAME}."""
    client_id: Scalar = Field(min_length=1)
    """The id that the provider gave the site. May hold ${NAME}."""
    client_secret: Annotated[str, AfterValidator(validate_secret_reference)] | None = None
    """Its secret, as ${NAME}. A public client has none."""
    scopes: Annotated[tuple[str, ...], ONE_OR_MANY] = ()
    """What to ask for besides `openid`, `email` and `profile`. Some providers need `groups`."""
    groups_claim: str = "groups"
    """The claim that lists a person's groups."""
    verified_claim: str = "email_verified"
    """The claim that must be true for an email address to count. Microsoft Entra ID calls it `xms_edov`."""

    @model_validator(mode="after")
    def _is_encrypted(self) -> Self:
        refuse_remote_http("issuer", self.issuer)
        return self


class ProxySettings(Section):
    """The headers of a proxy that logs people in. They count only beside the secret of DSP_PROXY_SECRET."""

    user_header: _HeaderName = "X-Forwarded-User"
    """Holds the person's email address or user name."""
    groups_header: _HeaderName | None = None
    """Holds their groups, with commas between them. Name it only if the proxy always replaces that header."""


class LoginSettings(Section):
    """How people log in to the site."""

    openid: OpenIdSettings | None = None
    """An OpenID Connect provider."""
    proxy: ProxySettings = Field(default_factory=ProxySettings)
    """The headers of a proxy that logs people in."""
    session: Duration = timedelta(hours=12)
    """How long a login lasts, such as 8h or 7d. By default 12h."""
