"""Where the server is reached."""

import os

from dataset_platform.config.api import validate_base_url
from dataset_platform.config.environment import expand_variables
from dataset_platform.config.project import ProjectConfig
from dataset_platform.errors import ConfigError

LOCAL_URL = "http://127.0.0.1:8000"
SHARE_PATH = "/share"


def configured_public_url(project: ProjectConfig) -> str | None:
    stated = project.platform.api.public_url or os.environ.get("DSP_PUBLIC_URL") or None
    try:
        return stated and validate_base_url(expand_variables(stated, project.root))
    except ValueError as error:
        raise ConfigError(f"api.public_url {error}.") from None
