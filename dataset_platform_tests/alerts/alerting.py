"""A dataset with an owner, and files that it takes or rejects."""

import yaml

OWNER = "owner@example.com"
GOOD, BAD = "n\n1\n", "n\nsecret7\n"


def switch_on(project, **alerts):
    platform = yaml.safe_load((project.root / "platform.yaml").read_text())
    project.write("platform.yaml", yaml.safe_dump(platform | {"alerts": alerts}))


def declare(project, **settings):
    project.declare(**{"owner": OWNER, "columns": {"n": {"type": "long"}}} | settings)
