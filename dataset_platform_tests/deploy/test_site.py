"""The site behind the deployment's Caddy, in Chromium."""

from playwright.sync_api import expect

from dataset_platform.store.audit import read_audit_events
from dataset_platform_tests.deploy.stack import Stack
from dataset_platform_tests.dev import eventually
from dataset_platform_tests.server.clients import bearer, new_key
from dataset_platform_tests.server.site.visitors import give_roles


def test_an_owner_logs_in_at_the_proxy_and_undoes_a_load_under_her_name(project, page, tmp_path):
    project.loads("city\nOslo\n")
    project.loads("city\nBergen\n")
    give_roles(project, "olga", "overwrite")
    stack = Stack(tmp_path / "stack", project.root, postgres_url="")
    try:
        stack.start_site()
        login = f"{stack.public}/login/proxy?next=/inbox"
        claim = {"X-Forwarded-User": "olga", "X-Proxy-Secret": stack.variables["DSP_PROXY_SECRET"]}
        assert stack.call(login, headers=claim).status_code == 401
        assert stack.call(login, "olga", password="wrong").status_code == 401
        assert "logged in as vera, but have no role" in stack.call(login, "vera", headers=claim).text
        assert stack.call(f"{stack.public}/datasets/d/rows", headers=bearer(new_key(project))).ok

        credentials = {"username": "olga", "password": stack.passwords["olga"]}
        olga = page.context.browser.new_page(http_credentials=credentials, ignore_https_errors=True)
        olga.goto(f"{stack.public}/catalog/d/actions/undo")
        olga.get_by_role("link", name="Log in").click()
        olga.get_by_role("button", name="Undo").click()
        olga.wait_for_url(f"{stack.public}/actions/*")
        eventually(lambda: project.rows() == [("Oslo",)])
        olga.goto(f"{stack.public}/inbox")
        cookies = {cookie["name"]: cookie for cookie in olga.context.cookies()}
        assert {(each["secure"], each["httpOnly"], each["sameSite"]) for each in cookies.values()} == {
            (True, True, "Lax")
        }
        cookie = cookies["dsp_session"]

        olga.locator("details.account summary").click()
        olga.get_by_role("button", name="Log out").click()
        expect(olga.get_by_text("You are logged out.")).to_be_visible()
        assert (
            stack.call(f"{stack.public}/docs", headers={"Cookie": f"dsp_session={cookie['value']}"}).status_code == 401
        )
    finally:
        stack.stop()
    assert ("undo", "olga") in [(event.action, event.by) for event in read_audit_events(project.lake)]
    assert claim["X-Proxy-Secret"] not in stack.log("proxy") + stack.log("api")
