import pytest

from dataset_platform.conform.xml_names import XmlNameMapper


def prices(number, net="a", gross="b"):
    """One record whose net values are `number`, and whose gross values are ten times that."""
    values = f"<{gross}:p>{number}0</{gross}:p><{net}:p>{number}</{net}:p>"
    inner = f'<in {net}:k="{number}" {gross}:k="{number}0">{values}</in>'
    record = f"<i><id>{number}</id>{values}{inner}{inner}</i>"
    return {f"{number}.xml": f'<r xmlns:{net}="urn:net" xmlns:{gross}="urn:gross">{record}</r>'}


def assert_prices(project, *numbers):
    assert list(project.types()) == ["id", "b_p", "a_p", "in"]
    expected = [(n, n * 10, n, [{"a_k": n, "b_k": n * 10, "b_p": n * 10, "a_p": n}] * 2) for n in numbers]
    assert sorted(project.rows(), key=lambda row: row[0]) == expected


def load_without_storing_namespaces(project, monkeypatch, files):
    with monkeypatch.context() as patch:
        patch.setattr(XmlNameMapper, "fields_of", lambda *_: ())
        project.loads(files)


def test_swapped_and_renamed_prefixes_fill_the_same_fields_also_in_a_reload(project):
    project.loads(prices(1))
    project.loads(prices(2, "b", "a") | prices(3, "x", "y"))
    assert_prices(project, 1, 2, 3)
    project.dsp("reload", project.id, "--without", "1", "--yes")
    assert_prices(project, 2, 3)


@pytest.mark.slow
def test_an_erasure_keeps_the_namespaces_of_an_original(project):
    project.loads(prices(1))
    [(name, content)] = prices(2, "b", "a").items()
    project.loads({name: content.replace("</r>", "<i><id>9</id><b:p>987654</b:p></i></r>")})
    project.dsp("erase", project.id, "--where", "a_p = 987654", "--yes")
    project.dsp("reload", project.id, "--yes")
    assert_prices(project, 1, 2)


@pytest.mark.parametrize(
    "later",
    [
        '<r xmlns="urn:net" xmlns:a="urn:gross"><i><p>2</p><a:p>20</a:p></i></r>',
        '<r><i><p xmlns="urn:gross">20</p><p xmlns="urn:net">2</p></i></r>',
        '<r><i><a:p xmlns:a="urn:gross">20</a:p><a:p xmlns:a="urn:net">2</a:p></i></r>',
    ],
)
def test_default_namespaces_and_prefixes_that_are_bound_twice_match(project, later):
    project.loads({"a.xml": '<r xmlns:a="urn:net" xmlns:b="urn:gross"><i><a:p>1</a:p><b:p>10</b:p></i></r>'})
    project.loads({"b.xml": later})
    assert sorted(project.rows()) == [(1, 10), (2, 20)]


def test_a_known_prefix_for_a_new_namespace_makes_a_new_column(project):
    for number, namespace in enumerate(["net", "tax", "tax"]):
        project.loads({f"{number}.xml": f'<r xmlns:a="urn:{namespace}"><i id="{number}"><a:p>5</a:p></i></r>'})
    assert project.rows("id", "a_p", "a_p_2") == [(0, 5, None), (1, None, 5), (2, None, 5)]


def test_the_next_version_of_a_documents_own_namespace_fills_the_same_columns(project):
    for number, declaration in enumerate(['xmlns="urn:v1"', 'xmlns="urn:v2"', ""]):
        project.loads({f"{number}.xml": f"<r {declaration}><i><id>{number}</id><w><n>5</n></w></i></r>"})
    assert project.rows() == [(number, {"n": 5}) for number in range(3)]


def test_a_table_without_stored_namespaces_learns_them_from_its_originals(project, monkeypatch):
    load_without_storing_namespaces(project, monkeypatch, prices(1))
    project.loads(prices(2, "b", "a"))
    project.loads(prices(3, "x", "y"))
    assert_prices(project, 1, 2, 3)


def test_without_originals_such_a_table_needs_one_mapping(project, monkeypatch):
    project.declare(keep={"originals": False})
    load_without_storing_namespaces(project, monkeypatch, prices(1))
    assert "Map" in project.refuses(prices(2, "b", "a"))
    [file] = [project.write(name, content) for name, content in prices(2).items()]
    project.dsp("load", project.id, str(file), "--map", "a_p=a_p", "--map", "b_p=b_p", "--map", "in=in")
    project.loads(prices(3, "b", "a"))
    assert_prices(project, 1, 2, 3)
