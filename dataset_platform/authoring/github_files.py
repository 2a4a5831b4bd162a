"""The GitHub files of a new project: the workflow that plans pull requests, and an example CODEOWNERS."""

import json
from importlib.resources import files
from pathlib import Path

from dataset_platform.errors import ConfigError

WORKFLOW = ".github/workflows/plan.yml"


def path_in_repository(folder: Path) -> str:
    """The folder's path from the top of its git repository. Outside a repository it is ".", as the future top."""
    folder = folder.resolve()
    top = next((parent for parent in (folder, *folder.parents) if (parent / ".git").exists()), folder)
    return folder.relative_to(top).as_posix()


def github_files(folder: Path, package: str | None) -> dict[str, bytes]:
    """The files' contents by their paths in the project. `package` is where the workflow installs `dsp` from."""
    if package is not None and not ("/" in package or package.endswith(".whl")):
        raise ConfigError("--package must be a URL or a path, as in git+https://HOST/PATH@TAG: PyPI does not have it.")
    templates = files("dataset_platform") / "template" / "github"
    project_path = path_in_repository(folder)

    workflow = (templates / "plan.yml").read_text("utf-8")
    workflow = workflow.replace('DSP_PROJECT: "."', f"DSP_PROJECT: {_workflow_string(project_path, 'DIR')}", 1)
    workflow = workflow.replace('DSP_PACKAGE: ""', f"DSP_PACKAGE: {_workflow_string(package or '', '--package')}", 1)

    code_owners = (templates / "CODEOWNERS").read_text("utf-8")
    if project_path != ".":
        escaped_path = project_path.replace(" ", r"\ ")
        for name in ("datasets", "platform", "grants"):
            code_owners = code_owners.replace(f"# /{name}", f"# /{escaped_path}/{name}")
    # GitHub reads only one CODEOWNERS, and prefers that in .github/. The example must not hide an existing one.
    existing = (name for name in ("CODEOWNERS", "docs/CODEOWNERS") if (folder / name).exists())
    return {WORKFLOW: workflow.encode(), next(existing, ".github/CODEOWNERS"): code_owners.encode()}


def _workflow_string(text: str, argument: str) -> str:
    """The text as a quoted YAML string. GitHub would evaluate a ${{ even there."""
    if "${{" in text or not text.isprintable():
        raise ConfigError(f"{argument} cannot be used in a workflow, since it has ${{{{ or a control character.")
    return json.dumps(text, ensure_ascii=False)
