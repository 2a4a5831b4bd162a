import pytest

from dataset_platform import ConfigError, open_project


def mistakes(project) -> list[str]:
    with pytest.raises(ConfigError) as error:
        open_project(project.root).datasets()
    return str(error.value).splitlines()


def test_all_mistakes_of_all_files_are_reported_at_once_with_their_lines(project):
    project.declare("name: D\nlod:\n  mode: append\ncolumns:\n  id: {type: lnog}\n  Amount: {}\nload:\n  mode: apend\n")
    project.write("datasets/sales/e.yaml", "owner: me\nschedule: daily\nname: a\nname: b\n")
    found = mistakes(project)
    assert [line.split(": ")[0] for line in found] == [
        *(f"datasets/d.yaml:{line}" for line in (2, 5, 6, 8)),
        *(f"datasets/sales/e.yaml:{line}" for line in (1, 2, 4)),
    ]
    assert [line.split()[-1] for line in (found[0], found[1], found[3])] == ['"load"?', '"long"?', '"append"?']


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("name: a\nload: {mode: upsert}", 2, "needs a key"),
        ("name: a\n\tload: 1", 2, "not valid YAML"),
        ('name: "open\nowner: x\n', 1, "not valid YAML"),
        ('source:\n  date_pattern: "a(\\d+)"', 2, "single quotes"),
        ("- a\n- b", 1, "expected settings"),
        ("source:\n  connection: inbx", 2, 'Did you mean "inbox"'),
        ("source: {connection: inbox, path: ../secrets}", 1, "inside the connection"),
        ("source: {format: {locale: xx_YY}}", 1, "not a locale"),
        ("source: {format: {encoding: hex}}", 1, "not an encoding"),
        ("timezone: Europe/Pariss", 1, "Europe/Paris"),
        ('schedule: "* * * * * *"', 1, "five fields"),
        ('schedule: "0 0 30 2 *"', 1, "cron"),
        ("columns:\n  n:\n    type: long\n    default: 1.5", 4, "is not a long"),
        ("columns:\n  n: {type: decimal(19,2)}", 2, "in quotes"),
        ("columns:\n  n: {unique: maybe}", 2, "true or false"),
        ("load: {supersede: file_date}", 1, "date_pattern"),
        ("load: {updated_at: seen}", 1, "applies to mode upsert"),
        ("labels: &a [*a]", 1, "levels"),
    ],
)
def test_a_mistake_is_located_and_explained(project, text, line, words):
    project.declare(text)
    assert any(found.startswith(f"datasets/d.yaml:{line}:") and words in found for found in mistakes(project))


def test_scalars_stay_as_written(project):
    project.declare("name: NO\nlabels: [on, 1e3]\ncolumns: {zip: {default: 01000}, at: {default: 12:30}, no: }\n")
    config = project.dataset.config
    assert (config.name, config.labels) == ("NO", ("on", "1e3"))
    assert {name: column.default for name, column in config.columns.items()} == {
        "zip": "01000",
        "at": "12:30",
        "no": None,
    }


def test_defaults_are_inherited_key_by_key(project):
    project.write(
        "platform.yaml",
        "defaults:\n  owner: a@example.com\n  schedule: '@daily'\n  source: {format: {locale: fr_FR, delimiter: ';'}}",
    )
    project.declare("schedule: null\nsource:\n  format: {delimiter: tab}\n")
    config = project.dataset.config
    assert (config.owner, config.schedule) == ("a@example.com", None)
    assert (config.source.format.locale, config.source.format.delimiter) == ("fr_FR", "\t")


def test_a_mistake_in_the_defaults_is_reported_once_in_platform_yaml(project):
    project.write("platform.yaml", "timezone: UTC\ndefaults:\n  load:\n    mod: append\n")
    project.write("datasets/e.yaml", "")
    assert mistakes(project) == ['platform.yaml:4: defaults.load.mod: unknown key. Did you mean "mode"?']


def test_anchors_and_merge_keys_work(project):
    project.declare("columns:\n  a: &money {type: decimal, label: A}\n  b: {<<: *money, label: B}\n")
    column = project.dataset.config.columns["b"]
    assert (str(column.type), column.label) == ("decimal(19,2)", "B")


def test_ids_must_be_unique_and_ascii(project):
    project.write("datasets/sales/D.yml", "")
    project.write("datasets/my orders.yaml", "")
    assert ["letters, digits" in line or "same id" in line for line in mistakes(project)] == [True, True]


def test_one_broken_dataset_does_not_stop_another(project):
    project.write("datasets/e.yaml", "nonsense: 1")
    project.loads("id\n1\n")
    assert project.rows() == [(1,)]


def test_variables_are_read_when_used_and_stay_out_of_reports(project):
    project.write("platform.yaml", "connections: {inbox: {type: folder, path: '${DROP}'}}")
    project.declare(source={"connection": "inbox"})
    project.dsp("validate")
    assert "${DROP} has no value" in project.refresh().errors[0].message
    project.write(".env", "DROP=/nowhere/hunter2\n")
    report = project.refresh()
    assert "cannot be listed" in report.errors[0].message
    assert b"hunter2" not in report.to_bytes()


def test_the_project_is_found_from_a_folder_inside_it(project):
    assert open_project(project.root / "datasets").root == project.root
    with pytest.raises(ConfigError, match=r"No platform\.yaml"):
        open_project(project.root / "misspelt")
