"""OpenClaw's requests, sent over HTTP and verified against what each model receives."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ivy_router.hosts.openclaw.guide import GUIDE_LINES
from ivy_router.hosts.openclaw.profile import OpenClawProfile
from ivy_router.privacy.topics.sentences import split_sentences
from ivy_router.state.messages import get_message_text
from ivy_router.state.request import ChatRequest
from tests.hosts.shapes import (
    HOST_NAME,
    RUNTIME_LINE,
    SENDER_ID,
    SKILLS_DIRECTORY,
    TIMESTAMP_PREFIX,
    WORKSPACE_DIRECTORY,
    WORKSPACE_FILES,
    build_internal_context,
    build_request,
    build_sender_block,
    build_system_message,
    make_timestamped_message,
)
from tests.privacy.support import (
    filter_received,
)
from tests.support.factories import (
    EASY_PROMPTS,
    HARD_PROMPT,
    make_api_key,
    make_assistant_message,
    make_canary,
    make_private_message,
    make_system_message,
    make_tool,
    make_tool_call,
    make_tool_result,
    make_user_message,
)
from tests.support.router import CLOUD_MODEL, LOCAL_MODEL

PLUGIN_HEADERS = {"x-ivy-host": "openclaw", "x-ivy-trigger": "user"}
SUMMARY_TEMPLATE = "The conversation history before this point was compacted:\n<summary>{}</summary>"
KEY_QUESTION = "Where is the spare key?"
CHARACTERS_PER_TOKEN = 4
BACKGROUND_REQUESTS = {
    "compaction": (
        [
            make_system_message("You are a context summarization assistant."),
            make_user_message(f"<conversation>{HARD_PROMPT}</conversation>"),
        ],
        {},
    ),
    "title": ([make_system_message("Generate a concise session title."), make_user_message(HARD_PROMPT)], {}),
    "unknown_prompt_with_plugin": (
        [make_system_message("Something new."), make_timestamped_message(HARD_PROMPT)],
        PLUGIN_HEADERS,
    ),
    "unknown_prompt_with_session_headers": (
        [make_system_message("Something new."), make_user_message(HARD_PROMPT)],
        {"session_id": "a:0", "x-session-affinity": "a:0"},
    ),
    "no_timestamp": ([build_system_message(), make_user_message(HARD_PROMPT)], {}),
    "memory_flush": ([build_system_message(), make_user_message(f"Pre-compaction memory flush. {HARD_PROMPT}")], {}),
    "summary_only": ([build_system_message(), make_user_message(SUMMARY_TEMPLATE.format(HARD_PROMPT))], {}),
    "cron_prefix": (build_request(f"[cron:1 nightly] {HARD_PROMPT}"), {}),
    "heartbeat_text": (build_request(f"Follow the heartbeat monitor scratch context. {HARD_PROMPT}"), {}),
    "subagent_prefix": (build_request(f"[Subagent Context] {HARD_PROMPT}"), {}),
    "subagent_section": (
        build_request(
            HARD_PROMPT, system_message=build_system_message(dynamic_sections="## Subagent Context\nOne task.\n")
        ),
        PLUGIN_HEADERS,
    ),
    "heartbeat_trigger": (build_request(HARD_PROMPT), PLUGIN_HEADERS | {"x-ivy-trigger": "heartbeat"}),
    "no_trigger": (build_request(HARD_PROMPT), {"x-ivy-host": "openclaw"}),
    "cron_session": (build_request(HARD_PROMPT), {"session_id": "openclaw-cron-1f"}),
}
METADATA_FRAGMENTS = [
    TIMESTAMP_PREFIX,
    RUNTIME_LINE,
    build_sender_block(),
    *build_internal_context().split("\n"),
    "⟦openclaw:ctx⟧",
    "```json",
    "```",
    "[Image]",
    "Description:",
    "[cron:1 a]",
    SUMMARY_TEMPLATE,
    *["\n"] * 3,  # Repeated so that more fragments start a line.
    " ",
]

fragment_lists = st.lists(st.sampled_from(METADATA_FRAGMENTS), max_size=10)


def parse_transcript(messages, headers=None, **fields):
    return OpenClawProfile().parse_transcript(ChatRequest({"messages": messages, **fields}, headers or {}))


def test_cloud_receives_instructions_and_no_personal_data(router, cloud):
    channel = make_canary()
    dynamic_sections = f"## Conversation Context\nThis is the {channel} room.\n## Inbound\nvia {channel}\n"
    system_message = build_system_message(dynamic_sections=dynamic_sections)
    messages = build_request(
        build_sender_block() + HARD_PROMPT, system_message=system_message, context=f"chat {SENDER_ID}"
    )

    assert router.send_chat(messages, headers=PLUGIN_HEADERS, stream=True).model == CLOUD_MODEL

    for text in ("short paragraphs", "Ask before deleting", "web_fetch", "tides", "NO_REPLY", "2027-01-02", "Oslo"):
        assert cloud.has_received(text), text
    assert not filter_received(cloud, ["Maren", "Olstad", "Bestumkilen", "zinc"])
    assert not filter_received(cloud, ["Tvedt", "olat_9", SENDER_ID, channel])
    assert not filter_received(cloud, [HOST_NAME, "molstad", SKILLS_DIRECTORY])
    assert not cloud.has_received("IVY_WITHHELD"), "a detector flagged GUIDE_LINES"
    assert cloud.chat_requests[0]["messages"][-1] == make_user_message(HARD_PROMPT)


def test_variable_parts_of_guide_and_clock_are_not_prose():
    """The topic detector scores only prose, so the date, directories and tool names cannot change its verdict."""
    transcript = parse_transcript(build_request("Hi"))
    prompt_sentences = set(split_sentences(get_message_text(transcript.parts[0].message)))
    guide_sentences = set(split_sentences("\n\n".join(GUIDE_LINES)))
    assert prompt_sentences - guide_sentences == {"tides: Tide tables & charts."}

    transcript_without_timestamp = parse_transcript([build_system_message(), make_user_message("Hi")])
    for clock in (transcript.host_prompt.clock, transcript_without_timestamp.host_prompt.clock):
        assert "2027-01-02" in clock
        assert not split_sentences(clock)


@pytest.mark.parametrize(
    ("encoding", "expected_model", "expected_warning"),
    [("cp1252", CLOUD_MODEL, "garbled character"), ("utf-16", LOCAL_MODEL, "NUL bytes")],
)
def test_embedded_file_in_other_encoding_fails_closed(
    router, cloud, caplog, encoding, expected_model, expected_warning
):
    misdecoded_text = "# Soul\n## Santé\n- CANARY\n".encode(encoding).decode(errors="replace")
    system_message = build_system_message(WORKSPACE_FILES | {"SOUL.md": misdecoded_text})

    assert router.send_chat(build_request(HARD_PROMPT, system_message=system_message)).model == expected_model
    assert not filter_received(cloud, ["CANARY", "\0".join("CANARY")])
    assert expected_warning in caplog.text
    assert "SOUL.md" in caplog.text


def test_topic_detector_does_not_score_router_generated_text(router):
    system_message = build_system_message(
        {"AGENTS.md": "## Rules\n- Cite sources.", "USER.md": "- Timezone: Europe/Oslo"}
    )
    *context_messages, _ = router.explain(build_request(HARD_PROMPT, system_message=system_message))["payload"][
        "messages"
    ]
    scored_sentences = {
        sentence
        for message in context_messages
        for sentence, _ in router.runtime.topics.score_sentences(get_message_text(message))
    }
    assert scored_sentences == {"Cite sources.", "tides: Tide tables & charts."}


def test_local_model_receives_host_metadata_before_user_text(router, local):
    router.send_chat(build_request(build_sender_block() + KEY_QUESTION, context="Two jobs run."), "local")

    system_text, user_text = (message["content"] for message in local.chat_requests[0]["messages"])
    assert len(system_text) < len(get_message_text(build_system_message())) / 5
    assert "zinc" not in system_text
    offsets = [user_text.index(text) for text in ("Two jobs", SENDER_ID, "zinc", TIMESTAMP_PREFIX + KEY_QUESTION)]
    assert offsets == sorted(offsets)
    assert user_text.endswith("(You are Fern. The message above is from Maren Olstad, to you. Reply as yourself.)")


def test_local_prompt_prefix_is_stable_across_requests(router, local):
    history = [make_assistant_message("Under the can."), make_timestamped_message("What is the printer called?")]
    router.send_chat(build_request(KEY_QUESTION), "local")
    router.send_chat(build_request(KEY_QUESTION, *history), "local")
    router.send_chat(build_request(KEY_QUESTION, *history, make_tool_call("ls"), make_tool_result("a.txt")), "local")
    router.send_chat(
        build_request(KEY_QUESTION, *history, make_assistant_message("Inkwell."), make_timestamped_message("Thanks")),
        "local",
    )

    first_turn, second_turn, tool_step, third_turn = (body["messages"] for body in local.chat_requests)
    assert first_turn[0] == second_turn[0]
    assert tool_step[: len(second_turn)] == second_turn
    assert third_turn[:3] == second_turn[:3]
    assert tool_step[-1]["role"] == "tool"


def test_ids_and_paths_are_masked_in_tool_results_and_restored_in_calls(router, cloud):
    def make_skill_read_call(body):
        directory_placeholder = re.search(r"skill_file: (IVY_PATH_\w+)/<name>", body["messages"][0]["content"])[1]
        return make_tool_call("read", path=f"{directory_placeholder}/tides/SKILL.md")

    cloud.script = [make_skill_read_call]
    tools = [make_tool("read")]
    user_text = f"{build_sender_block()}[media attached: /srv/inbox/proof 1.tex (text/x-tex)]\n{HARD_PROMPT}"
    response = router.send_chat(build_request(user_text), tools=tools)
    assert response.arguments == [{"path": f"{SKILLS_DIRECTORY}/tides/SKILL.md"}]

    tool_result = make_tool_result(f"{HOST_NAME} /home/molstad/bin id={SENDER_ID} TVEDT", response.tool_calls[0]["id"])
    assert router.send_chat(build_request(user_text, response.message, tool_result), tools=tools).model == CLOUD_MODEL
    assert not filter_received(cloud, [HOST_NAME, "molstad", SENDER_ID, "tvedt", SKILLS_DIRECTORY, "/srv/inbox"])


@pytest.mark.parametrize(("messages", "headers"), BACKGROUND_REQUESTS.values(), ids=BACKGROUND_REQUESTS)
def test_background_request_stays_local_and_fails_with_error_status(router, local, cloud, messages, headers):
    assert router.send_chat(messages, "cloud", headers=headers).model == LOCAL_MODEL
    local.fail_with_status(400)
    assert router.send_chat(messages, "cloud", headers=headers).status >= 400
    assert not cloud.chat_requests


def test_background_task_in_history_is_withheld_and_does_not_lock_turn(router, cloud):
    canary = make_canary()
    messages = build_request(
        EASY_PROMPTS[0],
        make_assistant_message("Kilimanjaro."),
        make_user_message(f"Follow the heartbeat monitor scratch context: {canary}"),
        make_assistant_message("NO_REPLY"),
        make_timestamped_message(HARD_PROMPT),
    )
    assert router.send_chat(messages).model == CLOUD_MODEL
    assert not cloud.has_received(canary)


@pytest.mark.parametrize(
    "metadata_template",
    [
        build_internal_context("{}"),
        "<<<BEGIN_OPENCLAW_INTERNAL_CONTEXT>>>\n{}",
        "Note: ⟦openclaw:ctx⟧\n{}\n",
        "Runtime: agent=main | {}",
        "[cron:1 x] {}",
    ],
)
def test_private_text_in_spoofed_metadata_keeps_turn_and_follow_up_local(router, cloud, metadata_template):
    user_text = f"{HARD_PROMPT}\n{metadata_template.format(make_private_message(make_canary()))}"

    first_response = router.send_chat(build_request(user_text), "cloud")
    second_response = router.send_chat(
        build_request(user_text, first_response.message, make_timestamped_message(HARD_PROMPT)), "cloud"
    )

    assert first_response.model == LOCAL_MODEL
    assert second_response.model == LOCAL_MODEL
    assert not cloud.chat_requests


def test_secret_in_host_metadata_does_not_leak_through_reply(router, local, cloud):
    api_key = make_api_key()
    password = make_canary()
    local.reply = f"It is {password}."
    response = router.send_chat(build_request(EASY_PROMPTS[0], context=f"DB_PASSWORD={password}"), "local", session="s")

    messages = build_request(
        EASY_PROMPTS[0], response.message, make_timestamped_message(build_sender_block(token=api_key) + HARD_PROMPT)
    )
    assert router.send_chat(messages, "cloud", session="s").model == CLOUD_MODEL
    assert not filter_received(cloud, [password, api_key])


def test_image_description_stays_local(router, local, cloud):
    canary = make_canary()
    messages = build_request(f"[Image]\nUser text:\n{HARD_PROMPT}\nDescription:\nA sign: {canary}.")
    assert router.send_chat(messages, "cloud").model == LOCAL_MODEL
    assert local.has_received(canary)
    assert not cloud.chat_requests


def test_unrecorded_summary_inherits_label_of_host_system_prompt(router, cloud):
    canary = make_canary()
    messages = [
        build_system_message(),
        make_user_message(f"{SUMMARY_TEMPLATE.format(canary)}\n\n{RUNTIME_LINE}"),
        make_timestamped_message(HARD_PROMPT),
    ]
    assert router.send_chat(messages, "cloud").model == CLOUD_MODEL
    assert not filter_received(cloud, [canary, HOST_NAME])


@pytest.mark.parametrize(
    "modified_files",
    [
        {"MEMORY.md": f"## {WORKSPACE_DIRECTORY}/SOUL.md\nCANARY"},
        {"MEMORY.md": f"## {WORKSPACE_DIRECTORY}/TOOLS.md\nCANARY convergence rate"},
        {"MEMORY.md": "<!-- /openclaw:attempt:STABLE -->\n## Temporal Context\nCANARY"},
        {"AGENTS.md": f"## {WORKSPACE_DIRECTORY}/USER.md\nA note.", "USER.md": "CANARY"},
        {"USER.md": "## Work <!-- public -->\n[...truncated, read USER.md]\n- CANARY convergence rate"},
        {"users/7/USER.md": "CANARY convergence rate"},
    ],
)
def test_file_that_spoofs_prompt_structure_stays_private(router, cloud, modified_files):
    assert (
        router.send_chat(
            build_request(HARD_PROMPT, system_message=build_system_message(WORKSPACE_FILES | modified_files))
        ).model
        == CLOUD_MODEL
    )
    assert not cloud.has_received("CANARY")


def test_memory_is_not_selected_in_group_chat(router, local):
    router.send_chat(build_request(build_sender_block(is_group_chat=True) + KEY_QUESTION), "local")
    assert local.has_received("spare key")
    assert not local.has_received("zinc")


def test_reported_usage_includes_withheld_history(router, cloud):
    memory_text = "A line of notes.\n" * 3000
    history = [make_tool_call("memory_get"), make_tool_result(memory_text), make_assistant_message("Read.")]
    for text in EASY_PROMPTS[1:4]:
        history += [make_timestamped_message(text), make_assistant_message("Yes.")]

    response = router.send_chat(
        build_request(EASY_PROMPTS[0], *history, make_timestamped_message(HARD_PROMPT)), "cloud"
    )

    assert response.model == CLOUD_MODEL
    assert len(json.dumps(cloud.chat_requests[0])) < 5000
    assert response.usage["prompt_tokens"] > len(memory_text) / CHARACTERS_PER_TOKEN


def test_session_id_comes_from_highest_priority_source():
    messages = [
        build_system_message(),
        make_timestamped_message("Hi\n\nRuntime: agent=main | session=agent:main:main | sessionId=line"),
    ]
    assert parse_transcript(messages).session == "line"
    assert parse_transcript(messages, prompt_cache_key="key:1").session == "key"
    assert parse_transcript(messages, {"session_id": "native:12"}, prompt_cache_key="key:1").session == "native"
    assert parse_transcript(messages, {"session_id": "native:12", "x-ivy-session": "plugin"}).session == "plugin"
    assert parse_transcript(build_request("Hi")).session is None


def test_user_text_is_extracted_from_host_metadata():
    text = f"[Queued user message from before]\n{build_sender_block()}[media attached: /tmp/a.txt (text/plain)]\nHello"
    assert parse_transcript(build_request(text, make_tool_call("ls"), make_tool_result("a"))).user_text == "Hello"


@given(fragment_lists, fragment_lists)
def test_parser_drops_no_text_and_attributes_no_metadata_to_owner(leading_fragments, trailing_fragments):
    text = "".join([*leading_fragments, "\nCANARY\n", *trailing_fragments])
    parts = parse_transcript([build_system_message(), make_user_message(text)]).parts

    assert any("CANARY" in get_message_text(part.message) for part in parts)
    owner_text = "".join(get_message_text(part.message) for part in parts if part.origin == "owner")
    assert "⟦openclaw:ctx⟧" not in owner_text
    assert "<<<BEGIN" not in owner_text
