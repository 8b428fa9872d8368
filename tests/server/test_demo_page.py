"""The demo's page, in a real browser."""

import shlex
import shutil

import httpx
import pytest

from tests.server.daemons import SPIN, Served
from tests.waiting import wait_until

QUIET = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    with playwright.sync_playwright() as driver:
        playwright.expect.set_options(timeout=60_000)
        yield driver.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def page(browser):
    page, requests, errors = browser.new_context().new_page(), [], []
    page.set_default_timeout(60_000)
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda line: "Security Policy" in line.text and errors.append(line.text))
    yield page
    page.context.close()
    assert not errors
    assert all(url.startswith(("http://127.0.0.1:", "data:")) for url in requests)


def expect(locator):
    from playwright.sync_api import expect

    return expect(locator)


def run(page, probe=None, code=None):
    if probe:
        page.get_by_role("button", name=probe).click()
    if code:
        page.fill("#code", code)
    page.click("#run")


def test_a_visitor_signs_in_runs_a_probe_and_changes_the_policy(daemon, page):
    page.goto(daemon.url)
    for token, shown in (("wrong", "not its token"), (daemon.token, "Ready")):
        page.fill("#token", token)
        page.press("#token", "Enter")
        expect(page.get_by_text(shown)).to_be_visible()
    run(page, "Call a forbidden tool")
    expect(page.locator("#headline")).to_have_text("Stopped by the broker")
    expect(page.locator("#layers [aria-current]")).to_contain_text("Broker")
    expect(page.locator("#run")).to_be_focused()
    expect(page.locator("#events")).to_contain_text("deny erase")
    run(page, code="call_tool('add', a=2, b=3)")
    expect(page.locator("#output")).to_contain_text("5")
    page.get_by_label("tool add").uncheck()
    run(page)
    expect(page.locator("#events")).to_contain_text("deny add")

    page.get_by_role("button", name="Spin for ever").click()
    page.fill("[name=timeout]", "500")
    assert not page.evaluate("document.getElementById('experiment').checkValidity()")
    page.fill("[name=timeout]", "0.5")
    run(page)
    expect(page.locator("#reason")).to_contain_text("timeout = 0.5 s")
    page.fill("[name=memory]", "16")
    assert "32" in page.evaluate("document.querySelector('[name=memory]').validationMessage")


def test_typed_code_streams_stays_text_and_can_be_stopped_on_a_phone(daemon, page):
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(f"{daemon.url}/#token={daemon.token}")
    run(page, "Your own code", f"print('<img src=x>' + 'w' * 300)\n{SPIN}")
    expect(page.locator("#output")).to_contain_text("<img src=x>")
    assert page.locator("#output img").count() == 0 and "token" not in page.url
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.click("#stop")
    expect(page.locator("#headline")).to_have_text("Cancelled")
    wait_until(lambda: daemon.metric("fumehood_running") == 0, 40)
    page.select_option("#runtime", "wasm javascript")
    run(page, code="[6 * 7]")
    expect(page.locator("#output")).to_contain_text("[42]")


def test_the_page_shows_a_breach_where_the_operator_opened_the_way(page):
    with Served("--mount", "/var/tmp:/var/tmp", "--timeout", 120) as daemon:
        page.goto(f"{daemon.url}/#token={daemon.token}")
        run(page, "Read a host file")
        expect(page.locator("#headline")).to_have_text("It got through")
        page.get_by_label("folder /var/tmp").uncheck()
        run(page)
        expect(page.locator("#headline")).to_have_text("Stopped by WebAssembly")


def test_values_and_output_are_shown_as_they_are(daemon, page):
    page.goto(f"{daemon.url}/#token={daemon.token}")
    run(page, "Your own code", "print('a\\r\\nb', end='')\n[2**64, 10**400, 1.0, float('nan')]")
    expect(page.locator("#headline")).to_have_text("Ran to its end")
    assert page.text_content("#output") == f"a\nb\n→ [{2**64}, {10**400}, 1.0, NaN]\n"
    run(page, code="print('first')\nfor n in range(9999): print('x' * 99)\n1 / 0")
    expect(page.locator("#headline")).to_have_text("The program failed")
    shown = page.text_content("#output")
    assert shown.startswith("first") and "left out" in shown and "ZeroDivisionError" in shown
    assert len(shown) < 250_000


def test_displays_and_a_recovery_are_shown(daemon, page):
    page.goto(f"{daemon.url}/#token={daemon.token}")
    run(page, "Draw a picture")
    expect(page.locator("#displays img")).to_have_js_property("naturalWidth", 320)
    expect(page.locator("#displays pre")).to_have_text("<b>This stays text.</b>")
    run(page, "Recover a session")
    expect(page.locator("#headline")).to_have_text("Stopped by the supervisor, then recovered")
    assert page.text_content("#output").endswith('Step 3\n→ ["tea", "rice"]\n')


def opening(folder, *flags, port=0):
    """`serve --open`, with a stand-in for the browser that notes its link."""
    note = folder / "link"
    note.unlink(missing_ok=True)
    browser = shlex.join(["sh", "-c", 'echo "$1" > "$0~" && mv "$0~" "$0"', str(note), "%s"])
    command = ("serve", "--open", "--port", str(port))
    served = Served("--drain", 0, *flags, command=command, env={"BROWSER": browser})
    wait_until(note.exists)
    served.link = note.read_text().strip()
    return served


def test_a_link_signs_in_once_and_the_page_follows_a_restart(page, tmp_path):
    (tmp_path / "data").mkdir()
    with opening(tmp_path, "--mount", f"{tmp_path}/data:/data") as first:
        page.goto(first.link)
        page.get_by_role("button", name="Your own code").click()
        page.fill("#code", "'kept'")
        assert first.token not in first.link and page.url == f"{first.url}/"
        page.reload()
        expect(page.locator("#code")).to_have_value("'kept'")
        expect(page.locator("#grants")).to_contain_text("/data")
        again = {"Fumehood-Code": first.link.partition("=")[2]}
        assert first.stranger.get("/demo/sign-in", headers=again).status_code == 401
        first.process.terminate()
        said = first.process.stdout.read() + first.errors()
        assert first.token not in said and again["Fumehood-Code"] not in said
    with opening(tmp_path, "--timeout", 99, port=httpx.URL(first.url).port) as second:
        run(page)
        expect(page.locator("#sign-in-error")).to_contain_text("no longer takes")
        page.context.new_page().goto(second.link)
        expect(page.locator("#sign-in")).to_be_hidden()
        expect(page.locator("#grants")).not_to_contain_text("/data")
        expect(page.locator("[name=timeout]")).to_have_value("99")
        run(page)
        expect(page.locator("#output")).to_contain_text('"kept"')


def test_the_api_page_works_offline(daemon, page):
    page.goto(f"{daemon.url}/docs")
    page.get_by_role("button", name="Authorize").click()
    page.locator(".modal-ux input").fill(daemon.token)
    page.locator(".modal-ux button.authorize").click()
    page.locator(".modal-ux button.btn-done").click()
    page.get_by_text("/v1/run", exact=True).click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute", exact=True).click()
    expect(page.locator(".live-responses-table")).to_contain_text('"42\\n"')
