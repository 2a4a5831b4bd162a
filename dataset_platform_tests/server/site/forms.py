"""Reading pages and sending their forms, as a browser would."""

import html
import re
import time


def text_of(response) -> str:
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", response.text)).split())


def hidden_fields(response) -> dict[str, str]:
    return dict(re.findall(r'<input type="hidden" name="(\w+)" value="([^"]*)"', response.text))


def until(condition):
    """Waits for a thread of the server."""
    for _ in range(2000):
        if result := condition():
            return result
        time.sleep(0.03)
    raise AssertionError("It never happened.")


def send(client, form, **fields):
    """Sends the form of a page, and follows the page that answers until it stops reloading itself."""
    response = client.post(form.url, data=hidden_fields(form) | fields)
    if "refresh" in response.headers:
        until(lambda: "refresh" not in client.get(response.url).headers)
        return client.get(response.url)
    return response


def act(client, path, **fields):
    return send(client, client.get(path), **fields)
