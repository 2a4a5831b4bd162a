"""The stored fingerprint of how a derived dataset makes its rows.

A table is rebuilt when its fingerprint changes, so the text that is hashed here is part of the stored format. It names
each field itself and depends on no class name. A setting at its default is left out, so a new setting changes nothing
until somebody sets it.
"""

import hashlib

from pydantic_core import to_json

from dataset_platform.config.dataset import DatasetConfig
from dataset_platform.config.derived import PythonSource
from dataset_platform.config.masking import MaskedSource
from dataset_platform.config.preparation import EmailStep, PhoneStep, PrepareStep, PrepareSteps, RegexStep, ReplaceStep
from dataset_platform.config.project import DatasetSpec
from dataset_platform.conform.masking.mark import rule_fingerprint
from dataset_platform.sources.derived.code_files import code_files

SOURCE_FIELDS = (
    *("format", "add_columns", "type"),
    *("sql", "function", "inputs", "assets"),
    *("dataset", "rule"),
    *("datasets", "key", "match_any", "survive", "null_updated_at", "aggregates"),
    *("computed", "scores", "where", "order", "limit", "placeholders", "real_keys"),
)
"""The settings of all derived sources that decide the rows, in the order in which they are hashed."""


def source_fingerprint(dataset: DatasetSpec, *, with_imports: bool = True) -> str:
    """Changes with the source's settings, the preparation steps, and the Python code or the masking rule.

    Release 0.3.0 stored it without the files that the code imports.
    """
    source = dataset.config.source
    code = b""
    if isinstance(source, PythonSource):
        files = code_files(dataset.project.root, source)
        code = b"".join(file.read_bytes() for file in (files if with_imports else files[:1]))
    elif isinstance(source, MaskedSource):
        code = rule_fingerprint(dataset.inputs[0], source.rule).encode()
    text = _source_text(dataset.config) + _preparation_text(dataset.config)
    return hashlib.sha256(text.encode() + code).hexdigest()[:16]


def _source_text(config: DatasetConfig) -> str:
    settings = config.source.model_dump(mode="json", exclude_defaults=True)
    return to_json({name: settings[name] for name in SOURCE_FIELDS if name in settings}).decode()


def _preparation_text(config: DatasetConfig) -> str:
    columns = (f"{name!r}: {_steps_text(steps)}" for name, steps in config.preparation.items())
    return "{" + ", ".join(columns) + "}"


def _steps_text(steps: PrepareSteps) -> str:
    if len(steps) == 1:
        return f"({_step_text(steps[0])},)"
    return f"({', '.join(map(_step_text, steps))})"


def _step_text(step: PrepareStep) -> str:
    """The labels are stored text. They stay as they are when a class or a field is renamed."""
    match step:
        case ReplaceStep():
            return f"ReplaceStep(replace={step.replace!r}, with_={step.with_!r})"
        case RegexStep():
            return f"RegexStep(regex={step.regex!r}, with_={step.with_!r})"
        case EmailStep():
            return f"EmailStep(email={step.email!r}, invalid={step.invalid!r})"
        case PhoneStep():
            return f"PhoneStep(phone={step.phone!r}, invalid={step.invalid!r})"
        case str():
            return repr(step)
