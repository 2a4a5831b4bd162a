"""A changed fingerprint would make an upgrade reload files and reset cursors. Never edit the values here."""

import typing

import pytest
from pydantic import create_model

from dataset_platform.config.models.base import Section
from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.models.load import LoadSettings
from dataset_platform.config.models.masking import MaskingRule
from dataset_platform.config.models.pulls import PulledSource
from dataset_platform.config.project import ProjectConfig
from dataset_platform.store.ledger.fingerprints import (
    FIELD_ORDER,
    SOURCE_FIELD_ORDER,
    config_fingerprint,
    pull_scope_fingerprint,
    settings_json,
)

PLATFORM = """
connections:
  inbox: {type: folder, path: inbox}
  db: {type: sql, url: "postgresql://reader@localhost/shop?application_name=dsp"}
  web: {type: rest, base_url: "https://localhost/v1", endpoint: orders}
  crm: {type: salesforce, url: "https://localhost", client_id: a, client_secret: "${SECRET}"}
  erp: {type: business_central, tenant: t, client_id: a, client_secret: "${SECRET}", company: Acme, environment: Test}
masking: {r: {key: "${SECRET}", columns: {a: hash}}}
"""
DATASETS = {
    "defaults": "",
    "files": """
checks:
  - {severity: warn, max: 9, min: 0, not_null: true, column: amount}
  - {name: total, sql: sum(amount) > 0}
  - {freshness: 26h, max_change: 50%, min_rows: 1}
load: {backup: true, on_invalid: quarantine, updated_at: at, key: [id], mode: upsert}
columns:
  id: {unique: true, from: Nº, type: long, tags: [crm]}
  mail: {tags: [email]}
  at: {format: "%d.%m.%Y", type: date}
  amount: {index: true, default: 0, locale: de_DE, label: "Amount (€)", type: "decimal(9,2)"}
  phone: {prepare: [trim, {with: "+", regex: "^00"}, {with: "", replace: " "}, {invalid: empty, phone: fr}]}
source:
  format: {null_values: [n/a], skip_rows: 2, delimiter: ";", encoding: latin-1, type: csv}
  add_columns: [file_name]
  settle_seconds: 0.5
  after: move
  pattern: "*.csv"
  connection: inbox
""",
    "sql": "source: {table: orders, look_back: 1h, null_cursor: drop, cursor: at, connection: db, type: sql}",
    "rest": """
source:
  pagination: {page_size: 50, size_param: limit, param: page, type: page}
  path: $.data
  body: {type: z, format: {b: 1, a: 2}}
  headers: {Z: 1, A: 2}
  params: {z: 1, a: 2}
  method: POST
  connection: web
  type: rest
""",
    "salesforce": """
source: {object: Account, limit: 5, filter: a = 1, columns: [Id], connection: crm, type: salesforce}
""",
    "business_central": "source: {page_size: 9, entity: items, order: id, connection: erp, type: business_central}",
    "query": "source: {inputs: {d: {latest: 2}}, sql: from d, watch: false, type: query}",
    "combine": """
source:
  limit: 5
  scores: {score: [{points: 2, when: total > 1}]}
  aggregates: {d: {columns: {total: {sum: n}}, order_by: at, where: n > 1, join: {a: b}}}
  match_any: [a]
  datasets:
    d: {where: n > 0, updated_at: at, columns: {a: {prepare: [{with: y, replace: x}], from: b}}, category: x, latest: 2}
  type: combine
""",
    "masked": "source: {rule: r, dataset: d, type: masked}",
}
STORED = {
    "defaults": ("44136fa355b3678a", "44136fa355b3678a"),
    "files": ("ce5ecdbdc72e91e3", "ae2fd35e4c4259e7"),
    "sql": ("1bc9a0d5777d648c", "1bc9a0d5777d648c", "62321a2af17d142a"),
    "rest": ("fc86df1d76a61814", "fc86df1d76a61814", "b0aca3e6b089c169"),
    "salesforce": ("1355fc4eefad8d80", "1355fc4eefad8d80", "9821829ae804105a"),
    "business_central": ("fb934767fbea92de", "fb934767fbea92de", "d318f975b1f10bd1"),
    "query": ("3df1af564a5a0d9b", "3df1af564a5a0d9b"),
    "combine": ("9a7c3a319339feda", "9a7c3a319339feda"),
    "masked": ("dba1c5c0ea8b9eca", "dba1c5c0ea8b9eca"),
}
"""The fingerprint of each dataset's settings, the same with tags, and the scope of its pulls."""


@pytest.mark.parametrize("name", DATASETS)
def test_fingerprints_keep_their_stored_values(project, name):
    project.write("platform.yaml", PLATFORM)
    project.other("e").declare(DATASETS[name])
    project_config = ProjectConfig(project.root)
    config = project_config.dataset("e").config
    fingerprints = (config_fingerprint(config), config_fingerprint(config, with_tags=True))
    if isinstance(config.source, PulledSource):
        fingerprints += (pull_scope_fingerprint(config.source, project_config.connection(config.source.connection)),)
    assert fingerprints == STORED[name]


def test_the_text_depends_on_neither_the_class_nor_the_order_of_its_fields():
    reordered = create_model("Renamed", __base__=Section, backup=(bool, False), mode=(str, ""))
    expected = '{"mode":"replace","backup":true}'
    assert settings_json(LoadSettings(mode="replace", backup=True), "load") == expected
    assert settings_json(reordered(mode="replace", backup=True), "load") == expected


def test_a_new_setting_counts_only_once_it_is_set():
    extended = create_model("Extended", __base__=Section, z=(int, 0), a=(int, 0), backup=(bool, False))
    assert settings_json(extended(backup=True), "load") == '{"backup":true}'
    assert settings_json(extended(backup=True, z=1, a=2), "load") == '{"backup":true,"a":2,"z":1}'


def sections_in(annotation, path):
    """Each section that an annotation can hold, with its path as `FIELD_ORDER` writes it."""
    origin = typing.get_origin(annotation)
    if origin is None and isinstance(annotation, type) and issubclass(annotation, Section):
        yield path, annotation
        for name, field in annotation.model_fields.items():
            yield from sections_in(field.annotation, f"{path}.{name}")
    for argument in typing.get_args(annotation):
        yield from sections_in(argument, f"{path}.*" if origin is dict else path)


def test_no_listed_field_has_been_renamed():
    roots = {name: DatasetConfig.model_fields[name].annotation for name in ("source", "columns", "load", "checks")}
    fields_by_path = {}
    for root, annotation in (roots | {"masking": MaskingRule}).items():
        for path, section in sections_in(annotation, root):
            key = typing.get_args(section.model_fields["type"].annotation)[0] if path == "source" else path
            fields_by_path.setdefault(key, set()).update(section.model_fields, section.yaml_keys())
    for path, names in (SOURCE_FIELD_ORDER | FIELD_ORDER).items():
        if path not in ("connection", "source.format.fields"):  # several sections, and a dataclass
            assert set(names.split()) <= fields_by_path[path], path
