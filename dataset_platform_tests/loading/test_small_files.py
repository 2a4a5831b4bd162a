"""Many small files in one load end as they would one by one."""

import pytest

from dataset_platform.loading import small_files

HEADER = "id,name,amount,day\n"
ODD_FILES = {
    "nothing odd": HEADER + "7,Zoé,1.5,2026-01-07\n",
    "an empty name": HEADER + "7,,1.5,2026-01-07\n8,x,1.5,2026-01-07\n",
    "no last line end, a mark and CRLF": "\ufeff" + HEADER + "7,Zoé,1.5,2026-01-07\r\n8,,,",
    "a copy": HEADER + "1,n,1.5,2026-01-01\n1,m,2.5,2026-01-02\n",
    "only a header": HEADER,
    "another order": "name,id,amount,day\nx,7,1.5,2026-01-07\n",
    "a new column": "id,name,amount,day,more\n7,x,1.5,2026-01-07,y\n",
    "a bad value": HEADER + "7,x,much,2026-01-07\n8,x,1.5,2026-01-07\n",
    "a ragged row": HEADER + "7,x,1.5\n8,x,1.5,2026-01-07\n",
    "a totals row": HEADER + "7,x,1.5,2026-01-07\n8,y,2.5,2026-01-07\n,Total,4.0,\n",
    "an unlabelled sum": HEADER + "7,x,1.5,2026-01-07\n8,y,2.5,2026-01-07\n,,4.0,\n",
    "a second header row": HEADER + ",code,,\n7,1,1.5,2026-01-07\n8,2,1.5,2026-01-07\n9,3,1.5,2026-01-07\n",
    "a remark": HEADER + "7,x,1.5,2026-01-07\n8,x,1.5,2026-01-07\n,,,\n,Printed by the night shift,,\n",
    "a day that only its neighbour would settle": HEADER + "7,x,1.5,01/02/2026\n",
    "an escaped quote": HEADER + '7,"a\\",b",1.5,2026-01-07\n',
    "the header again": HEADER + "7,x,1.5,2026-01-07\n" + HEADER + "8,x,1.5,2026-01-07\n" * 3,
    "an inner totals row": HEADER + "7,x,1.5,2026-01-07\n" * 3 + "9,Total,4.5,\n8,x,1.5,2026-01-07\n",
    "an inner empty row": HEADER + "7,x,1.5,2026-01-07\n" * 3 + ",,,\n8,x,1.5,2026-01-07\n",
    "an inner ragged row": HEADER + "7,x,1.5,2026-01-07\n" * 3 + "7,x\n8,x,1.5,2026-01-07\n",
    "no text": HEADER.encode() + b"7,\xe9,1.5,2026-01-07\n",
}


REPLACING = {"load": {"mode": "replace"}, "columns": {"name": {"default": "none"}, "land": {"default": "FR"}}}
CASES = [*((odd, {}) for odd in ODD_FILES), *((odd, REPLACING) for odd in [*ODD_FILES][:8])]


@pytest.mark.slow
@pytest.mark.parametrize(("odd", "settings"), CASES)
def test_one_odd_file_among_many_loads_as_it_would_alone(project, monkeypatch, odd, settings):
    files = {f"{n:02}.csv": f"{HEADER}{n},n,1.5,2026-01-01\n{n},m,2.5,2026-01-02\n" for n in range(9)}
    files["04.csv"] = ODD_FILES[odd]
    if "neighbour" in odd:
        files["05.csv"] = HEADER + "7,x,1.5,13/02/2026\n"
    outcomes = []
    groups_taken = []

    def load_as_group(*arguments, real=small_files.load_as_group):
        groups_taken.append(real(*arguments))
        return groups_taken[-1]

    monkeypatch.setattr(small_files, "load_as_group", load_as_group)
    monkeypatch.setattr(small_files, "MIN_FILES", 2)
    for switch, sandbox in (("on", project), ("off", project.other("alone"))):
        monkeypatch.setenv("DSP_FAST_PATHS", switch)
        sandbox.declare(source={"add_columns": ["file_name", "file_date"]}, **settings)
        report = sandbox.load(files)
        kept = sorted((path.name, path.read_bytes()) for path in sandbox.table.glob("_originals/*"))
        outcomes.append((report.status, report.files, report.steps, sandbox.frame().rows(), kept))
        sandbox.assert_consistent()
    assert any(groups_taken)
    assert outcomes[0] == outcomes[1]
