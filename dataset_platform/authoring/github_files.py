"""The workflow and the CODEOWNERS example of a new project."""

import json
from importlib.resources import files
from pathlib import Path

from dataset_platform.errors import ConfigError

WORKFLOW = ".github/workflows/plan.yml"


def path_in_repository(folder: Path) -> str:
    """The project's folder from the top of the git repository that it lies in. Without one, it will be the top."""
    folder = folder.resolve()
    top = next((each for each in (folder, *folder.parents) if (each / ".git").exists()), folder)
    return folder.relative_to(top).as_posix()


def github_files(folder: Path, package: str | None) -> dict[str, bytes]:
    """By their names in the project."""
    if package is not None and not ("/" in package or package.endswith(".whl")):
        raise ConfigError("--package must be a URL or a path, as in git+https://HOST/PATH@TAG: PyPI does not have it.")
    templates, place = files("dataset_platform") / "template" / "github", path_in_repository(folder)
    workflow = (templates / "plan.yml").read_text("utf-8")
    workflow = workflow.replace('DSP_PROJECT: "."', f"DSP_PROJECT: {_literal(place, 'DIR')}", 1)
    workflow = workflow.replace('DSP_PACKAGE: ""', f"DSP_PACKAGE: {_literal(package or '', '--package')}", 1)
    owners = (templates / "CODEOWNERS").read_text("utf-8")
    for name in ("datasets", "platform", "grants") if place != "." else ():
        owners = owners.replace(f"# /{name}", "# /" + place.replace(" ", r"\ ") + f"/{name}")
    # GitHub reads only one, and would prefer the example to the project's own.
    own = next((name for name in ("CODEOWNERS", "docs/CODEOWNERS") if (folder / name).exists()), ".github/CODEOWNERS")
    return {WORKFLOW: workflow.encode(), own: owners.encode()}


def _literal(text: str, setting: str) -> str:
    if "${{" in text or not text.isprintable():
        raise ConfigError(f"{setting} cannot stand in a workflow, since it has ${{{{ or a control character.")
    return json.dumps(text, ensure_ascii=False)
