"""The dashboard in a real browser."""

import json
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.factories import EASY_PROMPTS, HARD_PROMPT, make_canary, make_private_message
from tests.support.recorder import make_error_response
from tests.support.router import CLOUD_MODEL, LOCAL_MODEL, TOKEN, make_model_configs

pytestmark = pytest.mark.live
CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
MARKUP = '<img src="/injected.png" onerror="document.title=1"><script>document.title=1</script><b>bold</b>'
expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
    executable = shutil.which("chromium") or pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=CHROMIUM_FLAGS)


@pytest.fixture
def page_errors():
    """The uncaught exceptions and Content-Security-Policy violations of all pages. It must be empty after each test."""
    errors = []
    yield errors
    assert errors == []


@pytest.fixture
def open_dashboard(browser, page_errors):
    """Open a router's dashboard. After the test, check that no page requested another host or leaked the token."""
    pages = []
    allowed_prefixes = []
    requested_urls = []

    def open_dashboard(router, fragment=f"#token={TOKEN}", **options):
        page = browser.new_page(**options)
        pages.append(page)
        allowed_prefixes.append(f"{router.url}/")
        page.on("request", lambda request: requested_urls.append(request.url))
        page.on("pageerror", lambda error: page_errors.append(str(error)))
        page.expose_function("reportViolation", page_errors.append)
        page.add_init_script("addEventListener('securitypolicyviolation', (e) => reportViolation(e.violatedDirective))")
        page.goto(f"{router.url}/{fragment}")
        return page

    yield open_dashboard
    for page in pages:
        page.close()
    assert requested_urls
    for url in requested_urls:
        assert url.removeprefix("blob:").startswith(tuple(allowed_prefixes))
        assert TOKEN not in url.partition("#")[0]
        assert "injected" not in url


def send_message(page, text):
    replies = page.locator(".reply:not(.pending)")
    previous_count = replies.count()
    page.get_by_label("Message", exact=True).fill(text)
    page.keyboard.press("Enter")
    expect(replies).to_have_count(previous_count + 1)
    return replies.last


def test_link_logs_in_and_removes_token_from_url(router, open_dashboard):
    page = open_dashboard(router)
    expect(page.get_by_text("No turn yet.")).to_be_visible()
    assert page.url == f"{router.url}/"
    page.reload()
    expect(page.locator("#router-status")).to_have_text("Live")
    page.get_by_role("button", name="Lock").click()
    expect(page.get_by_label("Token")).to_be_visible()
    assert page.evaluate("sessionStorage.length + localStorage.length") == 0


def test_login_form_requires_valid_token(router, open_dashboard):
    page = open_dashboard(router, "")
    expect(page.get_by_label("Token")).to_be_focused()
    for invalid_token in ("incorrect", "clé…"):
        page.keyboard.insert_text(invalid_token)
        page.keyboard.press("Enter")
        expect(page.locator("#login-error")).to_contain_text("did not accept")
        expect(page.locator("#dashboard")).to_be_hidden()
    page.keyboard.insert_text(f" {TOKEN} ")
    page.keyboard.press("Enter")
    expect(page.locator("#dashboard")).to_be_visible()


def test_content_security_policy_is_enforced(router, open_dashboard, page_errors):
    page = open_dashboard(router)
    page.evaluate("document.body.setAttribute('style', 'color: background_red')")
    page.wait_for_timeout(300)
    assert page_errors.pop() == "style-src-attr"


def test_chat_names_model_and_renders_markup_as_text(router, local, cloud, open_dashboard):
    local.reply = MARKUP
    page = open_dashboard(router)
    expect(send_message(page, HARD_PROMPT)).to_contain_text(f"{CLOUD_MODEL} · cloud")
    page.get_by_label("Message to try").fill(f"Explain this HTML: {MARKUP}")
    expect(page.locator(".pane").last).to_contain_text(MARKUP)
    secret = make_canary()
    reply = send_message(page, make_private_message(secret) + MARKUP)
    expect(reply).to_contain_text(f"{LOCAL_MODEL} · local")
    assert reply.locator(".message-text").text_content() == MARKUP
    expect(page.locator("main script, main b, main img:not(#graph)")).to_have_count(0)
    assert page.title() == "ivy-router"
    assert len(local.chat_requests[-1]["messages"]) == 3
    assert not cloud.has_received(secret)


def test_refusal_is_displayed_and_input_is_restored(router, local, open_dashboard):
    local.fail_with_status(400)
    page = open_dashboard(router)
    text = make_private_message("Leeds")
    expect(send_message(page, text).locator(".error")).to_contain_text(f"{LOCAL_MODEL} (rejected)")
    expect(page.get_by_label("Message", exact=True)).to_have_value(text)
    expect(page.locator("#turns button")).to_contain_text("refused")


def test_stop_disconnects_from_model(router, local, open_dashboard):
    local.reply = "word " * 2000
    local.chunk_delay_seconds = 0.05
    page = open_dashboard(router)
    page.get_by_label("Message", exact=True).fill(EASY_PROMPTS[0])
    page.keyboard.press("Enter")
    expect(page.locator(".reply .message-text")).to_contain_text("word")
    page.keyboard.press("Escape")
    expect(page.locator("#turns button")).to_contain_text("stopped")
    assert local.client_disconnected.wait(20)


def test_preview_equals_cloud_payload(router, cloud, open_dashboard):
    page = open_dashboard(router)
    address = f"{make_canary()}@fastmail.com"
    text = f"Write a short thank-you note to {address} about the talk."
    page.get_by_label("Message to try").fill(text)
    expect(page.locator(".pane").first.locator("mark")).to_have_text(address)
    expect(page.locator(".pane").last.locator("mark")).to_contain_text("IVY_EMAIL_")
    assert cloud.chat_requests == []
    router.send_chat(text, "cloud")
    assert json.loads(page.locator(".payload pre").text_content()) == cloud.chat_requests[0]


def test_examples_show_masked_private_and_withheld_text(router, open_dashboard):
    page = open_dashboard(router)
    page.get_by_role("button", name="Contact details").click()
    expect(page.locator(".pane").last.locator("mark.masked")).to_have_count(3)
    page.get_by_role("button", name="A private matter").click()
    expect(page.locator("#verdict")).to_contain_text("Nothing leaves. This turn is private")
    page.get_by_role("button", name="notes").click()
    expect(page.locator(".pane").first.locator("mark.withheld")).to_contain_text("therapist")
    expect(page.locator(".pane").last.locator("mark.withheld")).to_contain_text("IVY_WITHHELD")


def test_local_only_config_shows_embedded_model_and_no_cloud_notice(start_router, local, cloud, open_dashboard):
    models = [make_model_configs(local, cloud)[0], {"name": "tiny", "provider": "embedded"}]
    page = open_dashboard(start_router(models=models))
    expect(page.locator("#models")).to_contain_text("tiny · local starter")
    page.get_by_label("Message to try").fill(EASY_PROMPTS[0])
    expect(page.locator("#verdict")).to_contain_text("no cloud model")


def test_turn_list_updates_and_arrow_keys_select_turn(router, local, open_dashboard):
    page = open_dashboard(router)
    expect(page.get_by_text("No turn yet.")).to_be_visible()
    local.script = [make_error_response(401)]
    router.send_chat(EASY_PROMPTS[0])
    router.send_chat(EASY_PROMPTS[1])
    expect(page.locator("#turns button")).to_have_count(2)
    expect(page.locator("#graph")).to_have_attribute("alt", "Path: classify, decide, assemble, gate, call")
    page.locator("#turns button").first.focus()
    page.keyboard.press("ArrowDown")
    expect(page.get_by_alt_text("call, fallback, assemble")).to_be_visible()
    expect(page.locator("#turn-details")).to_contain_text(f"{LOCAL_MODEL} gave no answer (bad key)")
    expect(page.locator("#totals")).to_contain_text("50%")
    assert page.locator("#graph").evaluate("image => image.decode().then(() => image.naturalWidth)") > 0


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_layout_fits_mobile_viewport(router, local, open_dashboard, scheme):
    local.reply = "x" * 400
    page = open_dashboard(router, viewport={"width": 340, "height": 700}, color_scheme=scheme)
    send_message(page, EASY_PROMPTS[0])
    page.get_by_role("button", name="Contact details").click()
    expect(page.locator(".pane")).to_have_count(2)
    assert page.evaluate("document.documentElement.scrollWidth") <= 340
    background_red = page.evaluate("parseInt(getComputedStyle(document.body).backgroundColor.slice(4))")
    assert (background_red < 128) == (scheme == "dark")
