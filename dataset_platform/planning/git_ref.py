"""A project as a git commit has it, in a temporary folder. The repository and its working tree are only read."""

import os
import posixpath
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dataset_platform.config.documents import read_document
from dataset_platform.errors import ConfigError, quoted


@contextmanager
def checkout_project(root: Path, ref: str) -> Iterator[Path]:
    """Its YAML and Python files, and those that the YAML names. The folder is empty if the commit lacks the project."""
    prefix = os.fsdecode(_git(root, "rev-parse", "--show-prefix")).removesuffix("\n")
    commit = _commit(root, ref)
    listing = os.fsdecode(_git(root, "ls-tree", "-r", "-z", "--full-tree", "--name-only", commit)).split("\0")
    tracked = {name for name in listing if name and "\n" not in name and ".." not in name.split("/")}
    own = [name for name in tracked if name.startswith(prefix) and name.lower().endswith((".yaml", ".yml", ".py"))]
    with tempfile.TemporaryDirectory() as scratch:
        top = Path(scratch).resolve()
        (top / prefix).mkdir(parents=True, exist_ok=True)
        _write(root, commit, own, top)
        documents = (read_document(top / name, name).data for name in own if not name.endswith(".py"))
        named = {posixpath.normpath(prefix + layout) for data in documents for layout in _layouts(data)}
        _write(root, commit, named & tracked, top)
        yield top / prefix


def _commit(root: Path, ref: str) -> str:
    unknown = ConfigError(
        f"--base: {quoted(ref)} is no commit of this repository. A shallow clone may have to fetch it first."
    )
    if not ref or ref.startswith(("-", "^")) or "\0" in ref:
        raise unknown
    try:
        named = _git(root, "rev-parse", "--verify", "--end-of-options", ref).decode().strip()
        return _git(root, "rev-parse", "--verify", "--end-of-options", f"{named}^{{commit}}").decode().strip()
    except ConfigError:
        raise unknown from None


def _layouts(data: Any) -> Iterator[str]:
    for key, value in data.items() if isinstance(data, dict) else ():
        yield from [value] if key == "layout" and isinstance(value, str) else _layouts(value)


def _write(root: Path, commit: str, names: Iterable[str], top: Path) -> None:
    names = list(names)
    asked = b"".join(os.fsencode(f"{commit}:{name}\n") for name in names)
    answers, position = _git(root, "cat-file", "--batch", "--follow-symlinks", given=asked), 0
    for name in names:
        end = answers.index(b"\n", position)
        *words, size = answers[position:end].split()
        position = end + 1
        if size.isdigit():  # a link that leads nowhere has content too, but a submodule has none
            if words[-1] == b"blob":
                (top / name).parent.mkdir(parents=True, exist_ok=True)
                (top / name).write_bytes(answers[position : position + int(size)])
            position += int(size) + 1


def _git(root: Path, *arguments: str, given: bytes = b"") -> bytes:
    try:
        done = subprocess.run(["git", *arguments], cwd=root, input=given, capture_output=True)
    except FileNotFoundError:
        raise ConfigError("--base needs git, which is not on the PATH.") from None
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip().partition("\n")[0]
        raise ConfigError(f"--base needs the project to be in a git repository. Git said: {said}")
    return done.stdout
