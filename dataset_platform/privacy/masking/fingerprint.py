"""Tells whether a rule would now mask a dataset otherwise than it did."""

import hmac
from importlib.metadata import version

from dataset_platform.config.project import DatasetSpec


def rule_fingerprint(dataset: DatasetSpec, rule_name: str) -> str:
    """Changes with the rule, its key, the dataset's declared tags, and the Faker that it uses. It gives no key away."""
    rule = dataset.project.masking_rule(rule_name)
    fakes = any(mask.method == "fake" for mask in (*rule.columns.values(), *rule.tags.values()))
    tags = {name: column.tags for name, column in dataset.config.columns.items() if column.tags}
    settings = rule.model_dump_json(exclude={"key", "datasets", "overwrite"}, exclude_defaults=True)
    facts = f"{settings} {tags} {fakes and version('faker')}"
    return hmac.digest(rule.secret(dataset.project.root), facts.encode(), "sha256").hex()[:32]
