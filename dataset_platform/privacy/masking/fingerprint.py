"""The stored fingerprint of a masking rule, which tells whether it would now mask a dataset differently."""

import hmac
from importlib.metadata import version

from dataset_platform.config.project import DatasetSpec
from dataset_platform.store.ledger.fingerprints import literal_text, settings_json


def rule_fingerprint(dataset: DatasetSpec, rule_name: str) -> str:
    """Changes with the rule, its key, the dataset's declared tags and, if the rule fakes values, Faker's version.

    It is an HMAC, so it reveals nothing of the key. The hashed text is part of the stored format, and must not change.
    """
    rule = dataset.project.masking_rule(rule_name)
    settings = settings_json(rule, "masking", exclude={"key", "datasets", "overwrite"})
    tags = {name: tuple(column.tags) for name, column in dataset.config.columns.items() if column.tags}
    uses_faker = any(mask.method == "fake" for mask in (*rule.columns.values(), *rule.tags.values()))
    faker_version = version("faker") if uses_faker else "False"
    text = f"{settings} {literal_text(tags)} {faker_version}"
    return hmac.digest(rule.secret(dataset.project.root), text.encode(), "sha256").hex()[:32]
