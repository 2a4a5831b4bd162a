"""`source.format.pgp`: the keys that decrypt a dataset's files, and the partners who must have signed them.

Keys do not change the rows that a file loads as. So this section is in no fingerprint, and the ledger never stores it.
"""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator
from pydantic.json_schema import SkipJsonSchema

from dataset_platform.config.environment import validate_secret_reference
from dataset_platform.config.models.base import Section
from dataset_platform.config.models.fields import ONE_OR_MANY

_Secret = Annotated[str, AfterValidator(validate_secret_reference)]


class PgpKey(Section):
    """A private key with its passphrase, or the passphrase alone."""

    private_key: _Secret | None = None
    """The private key in ASCII armour, as ${NAME}."""
    private_key_file: str | None = None
    """The file with the private key, from the project's folder. May hold ${NAME}."""
    passphrase: _Secret | None = None
    """The key's passphrase, as ${NAME}. Without a key, the passphrase that the files were encrypted with."""

    @property
    def has_private_key(self) -> bool:
        return bool(self.private_key or self.private_key_file)

    @model_validator(mode="after")
    def _has_at_most_one_key(self) -> Self:
        if self.private_key and self.private_key_file:
            raise ValueError("takes private_key or private_key_file, not both")
        return self


class PgpSettings(PgpKey):
    """The current key, the other keys of a rotation, and the signers."""

    other_keys: tuple[PgpKey, ...] = ()
    """More keys to decrypt with, such as earlier ones. Each has `private_key` or `private_key_file`, and
    `passphrase`."""
    signed_by: Annotated[tuple[str, ...], ONE_OR_MANY] = ()
    """Files with public keys, from the project's folder. If set, each file must be signed by one of these keys."""
    root: SkipJsonSchema[Path] = Field(Path(), exclude=True)
    """The project's folder, filled in by the loader. It is not a key of the YAML."""

    @classmethod
    def yaml_keys(cls) -> dict[str, Any]:
        return {key: annotation for key, annotation in super().yaml_keys().items() if key != "root"}

    @property
    def keys(self) -> list[PgpKey]:
        """The keys that are set, the current one first."""
        return [key for key in (self, *self.other_keys) if key.has_private_key or key.passphrase]
