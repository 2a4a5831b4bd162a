import pytest

from dataset_platform.store.snapshot import Snapshot
from dataset_platform_tests.catalog.status.problems import problems

MISREAD = [("misread_batches", None)]


@pytest.fixture
def misread(project):
    project.loads({"a.csv": "k,v\na,1.234\n"})
    assert not problems(project)
    project.loads({"b.csv": 'k,v\nb,"1.200,50"\n'})
    return project


def test_a_disproved_decimal_point_names_the_batches_and_the_fix(misread):
    output = misread.dsp("status", status=1)
    assert "batch 1 (a.csv)" in output and "source.format.locale" in output and "1.234" not in output
    misread.dataset.reload()
    assert problems(misread) == MISREAD
    misread.reads_as(locale="de_DE")
    misread.dataset.reload()
    assert not problems(misread)
    assert misread.rows() == [("a", 1234), ("b", 1200.5)]


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [["undo", "d"], ["reload", "d", "--without", "1"], ["dismiss", "d", "--misread"]],
)
def test_the_problem_closes(misread, command):
    misread.dsp(*command, "--yes")
    assert not problems(misread)


def test_deleting_the_batch_closes_the_problem(misread):
    misread.dataset.delete_batches(1)
    assert not problems(misread)


def test_text_in_another_column_disproves_it_too(project):
    project.loads({"a.csv": "v,price\n1.234,none\n"})
    report = project.loads({"b.csv": 'v,price\n7,"2,50 €"\n'})
    assert "may be misread" in report.files[0].notes[0].message
    assert problems(project) == MISREAD


def test_files_that_prove_their_own_format_are_not_in_doubt(project):
    project.loads({"a.csv": "k,v\na,28/03/2025\nb,02/04/2025\n", "b.csv": "k,v\nc,03/28/2025\n"})
    assert not problems(project)


@pytest.mark.parametrize("fast_paths", ["on", "off"])
def test_of_many_small_files_only_the_ambiguous_ones_are_in_doubt(project, monkeypatch, fast_paths):
    monkeypatch.setenv("DSP_FAST_PATHS", fast_paths)
    days = [28, 29, 2, 3, 4, 20, 5, *range(13, 28)]
    project.loads({f"{n:02}.csv": f"k,v\n{n},{day:02}/03/2025\n" for n, day in enumerate(days)})
    project.loads({"us.csv": "k,v\n99,03/28/2025\n"})
    (assumption,) = Snapshot(project.table_folder).ledger.state.assumptions
    assert assumption.batches == ((3, 3), (5, 5), (7, 7))
    assert problems(project) == MISREAD
