"""No spelling of a configured keyword, id or name reaches the cloud, in any part of a request."""

import json

import pytest

from tests.privacy.detectors.test_keyword_spellings import ENCODERS, PHRASE_SPELLINGS
from tests.privacy.support import (
    build_read_turn,
)
from tests.support.factories import (
    HARD_PROMPT,
    make_system_message,
    make_tool,
    make_user_message,
)
from tests.support.router import CLOUD_MODEL

PRIVACY_CONFIG = {"keywords": ["Project Heron"], "blocked_ids": ["-100123456"], "names": ["Zoé Marchal"]}


@pytest.fixture
def router(start_router):
    return start_router(privacy=PRIVACY_CONFIG)


def join_cloud_bodies(cloud):
    return "\n".join(json.dumps(request.json, ensure_ascii=False) for request in cloud.received)


def test_keyword_in_tool_result_stays_local_in_every_spelling(router, cloud):
    for spelling in PHRASE_SPELLINGS:
        router.send_chat(build_read_turn(f"See {spelling} first"), "cloud")
        assert "first" not in join_cloud_bodies(cloud), spelling
    router.send_chat(build_read_turn("A heron is first"), "cloud")
    assert cloud.has_received("A heron is first")


@pytest.mark.parametrize("spelling", ["Project_Heron.xlsx", "Project%2520Heron"])
def test_keyword_is_withheld_from_every_part_of_request(router, cloud, spelling):
    router.send_chat(f"{HARD_PROMPT} {spelling}", "cloud")
    router.send_chat([make_system_message(f"Open {spelling}"), make_user_message(HARD_PROMPT)], "cloud")
    router.send_chat(HARD_PROMPT, "cloud", tools=[make_tool("read", f"Reads {spelling}")])
    router.send_chat(HARD_PROMPT, "cloud", tools=[make_tool("readProjectHeron")])
    router.send_chat(build_read_turn("ok", path=spelling), "cloud")
    assert cloud.has_received("Nesterov")
    assert not cloud.has_received("Heron")


def test_blocked_id_as_json_number_stays_local(router, cloud):
    router.send_chat(build_read_turn('{"chat": -100123456}'), "cloud")
    assert not cloud.has_received("100123456")


@pytest.mark.parametrize("lines", ["Name it Project\nHeron today.", "> Name it Project\r\n> Heron today."])
def test_keyword_wrapped_in_system_prompt_withholds_only_its_lines(router, cloud, lines):
    messages = [make_system_message(f"Avoid macros.\n{lines}\nUse tabs."), make_user_message(HARD_PROMPT)]
    assert router.send_chat(messages).model == CLOUD_MODEL
    assert cloud.has_received("Avoid macros.")
    assert cloud.has_received("Use tabs.")
    assert not cloud.has_received("Name it")
    assert not cloud.has_received("Heron")


def test_encoded_name_is_masked_and_restored_exactly(router, cloud):
    spellings = [encode("Zoé Marchal") for encode in ENCODERS.values()]
    cloud.reply = lambda body: body["messages"][-1]["content"]
    for spelling in [*spellings, "getZoeMarchalId", "Mar-\nchal", "Mar<b>chal</b>", "\x1b[1mMarchal"]:
        content = f"The file has {spelling} in it."
        cloud.received.clear()
        response = router.send_chat(build_read_turn(content), "cloud")
        cloud_content = cloud.received[-1].json["messages"][-1]["content"]
        assert spelling not in cloud_content
        assert "chal" not in cloud_content
        assert response.text == content
