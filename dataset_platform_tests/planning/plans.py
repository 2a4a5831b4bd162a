"""Plans of a sandbox, and the git repository around it."""

import os
import subprocess

from dataset_platform.config.project import ProjectConfig
from dataset_platform.planning.against_ref import plan_against_ref
from dataset_platform.planning.against_tables import plan_against_tables

NO_GIT_CONFIG = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


def plan(project, base=None):
    config = ProjectConfig(project.root)
    return plan_against_tables(config) if base is None else plan_against_ref(config, base)


def changes_of(planned, dataset_id="d"):
    return next(changes for changes in planned.datasets if changes.id == dataset_id)


def effects(planned, dataset_id="d"):
    return [(effect.kind, effect.level) for effect in changes_of(planned, dataset_id).effects]


def messages(planned, dataset_id="d"):
    return "\n".join(effect.message for effect in changes_of(planned, dataset_id).effects)


def commit(folder):
    git = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com"]
    for command in (["init", "-q"], ["add", "-A"], ["commit", "-q", "--allow-empty", "-m", "x"]):
        subprocess.run([*git, *command], cwd=folder, check=True, env=os.environ | NO_GIT_CONFIG)
