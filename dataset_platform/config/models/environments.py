"""The `environments` of platform.yaml, and the one place that allows or refuses an effect outside the lake."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from dataset_platform.config.models.base import Section
from dataset_platform.config.models.fields import Scalar, matching
from dataset_platform.errors import ConfigError

ENVIRONMENT_VARIABLE = "DSP_ENV"
BASE = "base"
"""The name of the top level of platform.yaml, which applies if no environment is chosen."""

Effect = Literal["sinks", "alerts", "masking_in_place", "replication", "token_rotation", "source_files"]
"""What the platform can change outside its own lake."""
_EFFECT_WORDING: dict[Effect, str] = {
    "sinks": "write to sinks",
    "alerts": "send alerts",
    "masking_in_place": "mask a database in place",
    "replication": "use replication slots or publications",
    "token_rotation": "use production's refresh token",
    "source_files": "move or delete source files",
}
EnvironmentName = Annotated[
    str, matching(r"[a-z][a-z0-9_-]*", "an environment's name has only lower-case ASCII letters, digits, _ and -")
]


class EnvironmentConfig(Section):
    """One [environment](environments.md): what it overrides, and what it may do."""

    storage: str | None = None
    """Its own lake. By default the folder lake-NAME."""
    storage_options: dict[str, Scalar | None] = Field(default_factory=dict)
    """Overrides the top level's, key by key."""
    connections: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """Overrides the top level's, key by key. A connection of another type inherits only `sensitivity`."""
    development: bool = True
    """Whether it reads production's tables where it has none, and has no effects outside its lake. Only `dev` may
    leave it out."""
    production: EnvironmentName = BASE
    """The environment whose tables and erasures a development environment follows. `base` is the top level.
    Required if any environment has `development: false`."""
    allow: tuple[Effect, ...] = ()
    """The effects that a development environment has all the same."""

    @model_validator(mode="after")
    def _only_development_is_restricted(self) -> Self:
        if not self.development and self.model_fields_set & {"production", "allow"}:
            raise ValueError("production and allow have no effect with development: false")
        return self


@dataclass(frozen=True)
class Environment:
    """The environment in use. Whatever acts outside the lake asks `allows` or `require` first."""

    name: str = BASE
    production: str | None = None
    """For a development environment, the name of the one that it reads from."""
    allowed: tuple[Effect, ...] = ()

    @property
    def is_development(self) -> bool:
        return self.production is not None

    def allows(self, effect: Effect) -> bool:
        """For an effect that is skipped where it is not allowed."""
        return not self.is_development or effect in self.allowed

    def require(self, effect: Effect) -> None:
        """For an effect that the user has asked for. Raises ConfigError if it is not allowed."""
        if self.allows(effect):
            return
        section = f"environments.{self.name}"
        fix = f"To let it, give it targets of its own, and add {effect} to {section}.allow."
        if effect == "token_rotation":  # allowing a token that rotates would end production's login
            fix = (
                f"Give it its own refresh_token in {section}.connections. "
                f"Only if the server never replaces that token, add {effect} to {section}.allow."
            )
        raise ConfigError(f"The environment {self.name} does not {_EFFECT_WORDING[effect]}. {fix}")
