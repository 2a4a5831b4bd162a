"""What a job stores must stay the same, or jobs of earlier versions could not be resumed and rolled back."""

import json

import polars as pl

from dataset_platform.masking_in_place.reports import MaskingReportStore
from dataset_platform_tests.masking_in_place.conftest import FIRST, everywhere

SIGNATURE = "27cdd4d6b6c4d34638a37c04189a7765bfb6ae894dc76fba4a5fef910498345c"
EXACT_TEXT = {
    "postgres": ("1", "it's", "0.1", "2020-01-02", "\\x00ff"),
    "mysql": ("1", "it's", "0.1", "2020-01-02", "00ff"),
    "sqlite": ("i1", "tit's", "r0.1", "t2020-01-02", "b00ff"),
}
DIGESTS_BEFORE_AND_AFTER = {
    "postgres": (8488838586623259768, 4540915420187955076),
    "mysql": (8488838586623259768, 4540915420187955076),
    "sqlite": (18251596883627302417, 6657252195601242960),
}


@everywhere
def test_a_jobs_files_keep_their_names_text_and_digests(source, request):
    kind = request.node.callspec.params["source"]
    bytes_type, bytes_value = ("bytea", "'\\x00ff'") if kind == "postgres" else ("blob", "x'00ff'")
    source.run(f"create table t (id int primary key, secret text, n double precision, day date, b {bytes_type})")
    source.run(f"insert into t values (1, 'it''s', 0.1, '2020-01-02', {bytes_value})")
    source.mask()
    folder = source.project.root / "lake/_overwrites/c" / FIRST
    chunk_files = [f"000-000001.{suffix}" for suffix in ("done", "marks", "rows")]
    assert sorted(path.name for path in folder.iterdir()) == [*chunk_files, "job.json"]
    (table,) = json.loads((folder / "job.json").read_text())["targets"]
    saved = pl.read_parquet(folder / "000-000001.rows")
    written = pl.read_parquet(folder / "000-000001.marks")
    assert saved.select("^original .*$").row(0) == EXACT_TEXT[kind]
    assert table["signatures"] == {"secret": SIGNATURE}
    assert (saved["mark secret"].item(), written["secret"].item()) == DIGESTS_BEFORE_AND_AFTER[kind]


def test_reports_wait_in_the_outbox_until_they_are_published(source):
    source.fill(1)
    ids = [source.mask().id, source.roll_back().id]
    outbox = source.project.root / "lake/_overwrites/c/unannounced"
    assert sorted(path.name for path in outbox.iterdir()) == ids
    (outbox / ".DS_Store").touch()
    reports = MaskingReportStore(source.config, "c")
    assert [report.id for report in reports.unpublished(1)] == ids[:1]
    reports.mark_published(ids[0])
    assert [report.id for report in reports.unpublished(9)] == ids[1:]
    assert [report.id for report in reports.all()] == ids
