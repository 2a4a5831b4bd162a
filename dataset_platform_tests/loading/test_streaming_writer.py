"""Data files that are written while a file is read hold what the general path would store."""

import pytest

from dataset_platform.loading.streaming_writer import StreamingWriter
from dataset_platform.store import pending_commit

ROWS = "".join(f'{{"id": {number}, "amount": {number}}}\n' for number in range(300))
LAST_ROWS = {
    "an ordinary row": '{"id": 300, "amount": 1}\n',
    "a wider type, so that the file is read again": '{"id": 300, "amount": 1.5}\n',
    "a new column": '{"id": 300, "amount": 1, "note": "x"}\n',
    "an invalid row": '{"id": "x", "amount": 1}\n',
}


@pytest.mark.slow
@pytest.mark.parametrize("on_invalid", ["reject_file", "quarantine"])
@pytest.mark.parametrize("last_row", LAST_ROWS)
def test_the_table_is_the_same_without_the_fast_path(project, monkeypatch, last_row, on_invalid):
    monkeypatch.setattr("dataset_platform.readers.json.reader.MAX_CHUNK_CHARACTERS", 1000)
    monkeypatch.setattr(pending_commit, "TARGET_FILE_BYTES", 1000)
    early_writes = []

    def start_write(writer, real=StreamingWriter._start_write):
        early_writes.append(writer)
        real(writer)

    monkeypatch.setattr(StreamingWriter, "_start_write", start_write)
    outcomes = []
    for switch, sandbox in (("on", project), ("off", project.other("general"))):
        monkeypatch.setenv("DSP_FAST_PATHS", switch)
        early_writes.clear()
        columns = {"id": {"type": "long"}}
        sandbox.declare(source={"add_columns": ["file_name"]}, columns=columns, load={"on_invalid": on_invalid})
        report = sandbox.load({"a.jsonl": ROWS + LAST_ROWS[last_row]})
        assert bool(early_writes) == (switch == "on")
        outcomes.append((report.status, report.files, sandbox.frame().schema, sandbox.rows()))
        sandbox.assert_consistent()
    assert outcomes[0] == outcomes[1]
