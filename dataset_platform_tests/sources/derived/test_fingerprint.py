"""A changed fingerprint would rebuild every stored derived table."""

import typing

import pytest

from dataset_platform.config.models.dataset import AnyDerivedSource
from dataset_platform.config.project import ProjectConfig
from dataset_platform.sources.derived.fingerprint import SOURCE_FIELDS, source_fingerprint

AS_RELEASED = {
    "3a9a0ae8cbb2936d": r"""
source:
  type: query
  sql: "select 'é\t\"😀' as a from d"
  inputs: {d: {batches: [1, 3-4]}}
  watch: false
  add_columns: [loaded_at]
  format: {locale: fr_FR}
""",
    "21d1fca793741a2d": r"""
source: {type: query, sql: from d}
columns:
  a: {prepare: [trim, {replace: "it's", with: 1}, {regex: '\s+'}]}
  b: {prepare: [{email: true, invalid: empty}]}
  c: {prepare: [email, {phone: fr}]}
""",
    "ce7ed0eb20b6ff14": r"""
source: {type: python, function: "code.py:build", inputs: [d], assets: [warehouse/rates]}
""",
    "c4394fa9c69fb902": r"""
source: {type: masked, dataset: d, rule: r}
""",
    "493f2c3973b66d9c": r"""
source:
  type: combine
  datasets:
    d: {category: x, updated_at: at, where: n > 0, latest: 2, columns: {a: {from: b, prepare: [{replace: x}]}}}
  match_any: [a]
  survive: {a: priority}
  null_updated_at: drop
  aggregates: {d: {join: {a: b}, where: n > 1, order_by: at, columns: {total: {sum: n}}}}
  computed: {twice: total * 2}
  scores: {score: [{when: total > 1, points: 2}]}
  where: total > 0
  order: total desc
  limit: 5
""",
    "935d06d8db4c42ab": r"""
source: {type: combine, datasets: [d], key: a, limit: 1}
""",
}


@pytest.mark.parametrize("fingerprint", AS_RELEASED)
def test_a_fingerprint_is_the_one_that_version_0_3_0_stored(project, fingerprint):
    project.write("platform.yaml", 'masking: {r: {key: "${K}", columns: {a: hash}}}')
    project.write(".env", "K=0123456789abcdef0123456789abcdef0123")
    project.write("code.py", "def build(d): return d")
    project.other("e").declare(AS_RELEASED[fingerprint])
    assert source_fingerprint(ProjectConfig(project.root).dataset("e")) == fingerprint


def test_every_setting_that_decides_the_rows_is_in_the_fingerprint():
    """A SQL file's text is hashed as `sql`, and a masked dataset has the same rows under either `rows`."""
    settings = {name for source in typing.get_args(AnyDerivedSource) for name in source.model_fields}
    assert settings - set(SOURCE_FIELDS) == {"watch", "sql_file", "rows"}
