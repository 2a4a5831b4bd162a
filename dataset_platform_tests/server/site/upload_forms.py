"""Reads and submits a page's forms as a browser does, without one."""

from lxml import html

from dataset_platform_tests.server.site.visitors import logged_in


def loader(project, *roles, **options):
    return logged_in(project, "view", "view_sensitive", "load", *roles, **options)


def text_of(response) -> str:
    return " ".join(html.fromstring(response.text).xpath("//main")[0].text_content().split())


def press(client, response, button, fields=None, *, nth=0):
    """Submits the form of the button whose text starts so. `fields` replace its values, and None removes one."""
    found = html.fromstring(response.text).xpath("//main//button[starts-with(normalize-space(), $text)]", text=button)
    assert len(found) > nth, text_of(response)
    element = found[nth]
    form = next(element.iterancestors("form"))
    data = {}
    for name, value in form.form_values():
        data.setdefault(name, []).append(value)
    if element.get("name"):
        data[element.get("name")] = element.get("value", "")
    data = {name: value for name, value in (data | (fields or {})).items() if value is not None}
    return client.post(element.get("formaction") or form.get("action") or str(response.url), data=data)


def send(client, files, path="/catalog/d/upload"):
    """`files` maps names to contents, or is the content of one CSV file."""
    named = files if isinstance(files, dict) else {"a.csv": files}
    return client.post(path, files=[("files", (name, content)) for name, content in named.items()])
