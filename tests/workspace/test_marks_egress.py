"""Marked workspace text stays off the cloud wherever it appears, and `check` names each unclear mark."""

import json

import pytest

from tests.hosts import shapes
from tests.support.factories import (
    EASY_PROMPTS,
    HARD_PROMPT,
    make_canary,
    make_system_message,
    make_tool_call,
    make_tool_result,
    make_user_message,
)
from tests.support.router import CLOUD_MODEL, LOCAL_MODEL
from tests.workspace import mark_cases as cases

PRIVATE_MARKS = [*cases.EVIDENT_PRIVATE, *cases.WORKSPACE_ONLY_PRIVATE, *cases.UNCLEAR_PRIVATE]
SEALED_MARKS = [*cases.EVIDENT_SEALED, *cases.UNCLEAR_SEALED]
PUBLIC_RULE = "Answer in short paragraphs."


def build_rules(marks):
    """Return an AGENTS.md with one wrapped item for each of `marks`, and the unique word in each item."""
    words = {spelling: make_canary() for spelling in marks}
    items = [f"- Use the {word} format.\n  Keep it short. {spelling}\n- Be brief." for spelling, word in words.items()]
    return "\n".join(["# Agents", "## Red Lines", *items, f"- {PUBLIC_RULE}"]), words


def build_read_request(content):
    return [make_user_message(HARD_PROMPT), make_tool_call("exec", command="make notes"), make_tool_result(content)]


@pytest.mark.parametrize("source", ["workspace", "host prompt"])
def test_marked_items_reach_only_permitted_models(source, start_with_files, local, cloud):
    text, words = build_rules([*PRIVATE_MARKS, *SEALED_MARKS])
    files = {"AGENTS.md": "\ufeff" + text.replace("\n", "\r\n")}
    router = start_with_files(files if source == "workspace" else {})
    for question, model in ((HARD_PROMPT, "cloud"), (EASY_PROMPTS[0], "local")):
        router.send_chat(
            question
            if source == "workspace"
            else shapes.build_request(question, system_message=shapes.build_system_message(files)),
            model,
        )
    assert cloud.has_received(PUBLIC_RULE)
    assert [spelling for spelling, word in words.items() if cloud.has_received(word)] == []
    assert [spelling for spelling, word in words.items() if local.has_received(word)] == PRIVATE_MARKS


def test_unmarked_items_reach_cloud(start_with_files, cloud):
    text, words = build_rules(cases.ORDINARY_TEXT)
    start_with_files({"AGENTS.md": text}).send_chat(HARD_PROMPT, "cloud")
    assert [spelling for spelling, word in words.items() if not cloud.has_received(word)] == []


def test_tool_result_with_marked_workspace_line_stays_local(start_with_files, cloud):
    lines = [f"- Ask {make_canary(6)} {spelling}" for spelling in (*PRIVATE_MARKS, *SEALED_MARKS)]
    router = start_with_files({"TOOLS.md": "\n".join([*lines, f"- {PUBLIC_RULE}"])})
    for line in lines:
        for content in (f"TOOLS.md:3:{line}", json.dumps({"text": line})):
            assert router.send_chat(build_read_request(content), "cloud").model == LOCAL_MODEL, line
    assert not cloud.chat_requests
    assert router.send_chat(build_read_request(f"TOOLS.md:9:- {PUBLIC_RULE}"), "cloud").model == CLOUD_MODEL


def test_tool_result_with_mark_from_unindexed_file_stays_local(start_with_files, local, cloud):
    router = start_with_files({"SOUL.md": PUBLIC_RULE})
    template = "- Use the {} format.\n  Keep it short. {}\n- Use tabs."
    private_word = make_canary()
    sealed_word = make_canary()
    router.send_chat(build_read_request(template.format(private_word, "<!— keep private —>")), "cloud")
    router.send_chat(build_read_request(template.format(sealed_word, "<!-- seald -->")), "cloud")
    assert not cloud.chat_requests
    assert local.has_received(private_word)
    assert not local.has_received(sealed_word)
    assert router.send_chat(build_read_request(template.format("plain", "<!-- toc -->")), "cloud").model == CLOUD_MODEL


def test_marks_in_system_prompt_apply_without_workspace(router, local, cloud):
    text, words = build_rules(["<!-- private -->", "<!-- sealed -->"])
    private_word, sealed_word = words.values()
    router.send_chat([make_system_message(text), make_user_message(HARD_PROMPT)], "cloud")
    router.send_chat([make_system_message(text), make_user_message(EASY_PROMPTS[0])], "local")
    assert cloud.has_received(PUBLIC_RULE)
    assert not cloud.has_received(private_word)
    assert not cloud.has_received(sealed_word)
    assert local.has_received(private_word)
    assert not local.has_received(sealed_word)


def test_marks_in_tool_result_apply_without_workspace(router, local, cloud):
    text, words = build_rules(["<!-- private -->"])
    assert router.send_chat(build_read_request(text), "cloud").model == LOCAL_MODEL
    assert local.has_received(words["<!-- private -->"])

    text, words = build_rules(["<!-- sealed -->"])
    assert router.send_chat(build_read_request(json.dumps({"text": text})), "cloud").model == LOCAL_MODEL
    assert not local.has_received(words["<!-- sealed -->"])
    assert not cloud.chat_requests

    text, _ = build_rules(["<!-- toc -->"])
    assert router.send_chat(build_read_request(text), "cloud").model == CLOUD_MODEL


def test_question_about_sealed_mark_reaches_local_model(start_with_files, local):
    start_with_files({"SOUL.md": PUBLIC_RULE}).send_chat("What does <!-- sealed --> do in a note?")
    assert local.has_received("do in a note")


def test_ambiguous_public_mark_keeps_memory_off_cloud(start_with_files, cloud):
    spellings = ["<!-- not public -->", "<!-- public? -->", "<!-- pubilc -->", "<!-- public", "<!-- public -->"]
    words = [make_canary() for _ in spellings]
    lines = [f"- Convergence proofs use {word}. {spelling}" for word, spelling in zip(words, spellings, strict=True)]
    start_with_files({"MEMORY.md": "\n".join(lines)}).send_chat(HARD_PROMPT, "cloud")
    assert [word for word in words if cloud.has_received(word)] == words[-1:]


def test_check_names_file_and_line_of_each_unclear_mark(ivy, configure, workspace_directory, write_files):
    spellings = [*cases.UNCLEAR_PRIVATE, *cases.UNCLEAR_SEALED]
    word = make_canary()
    for spelling in spellings:
        write_files({"skills/tea/SKILL.md": f"\ufeff# Tea\r\n\r\n<!-- a\r\nnote -->\r\n- Use {word}. {spelling}\r\n"})
        configure(workspace=str(workspace_directory))
        result = ivy("check")
        assert result.exit_code == 1, spelling
        assert f"{workspace_directory / 'skills/tea/SKILL.md'}:5: " in result.output
        assert f"counts as {'sealed' if spelling in cases.UNCLEAR_SEALED else 'private'}" in result.output
        assert word not in result.output


def test_check_accepts_evident_marks_and_ordinary_comments(ivy, configure, workspace_directory, write_files):
    text, _ = build_rules([*cases.EVIDENT_PRIVATE, *cases.EVIDENT_SEALED, *cases.ORDINARY_TEXT])
    write_files({"AGENTS.md": text})
    configure(workspace=str(workspace_directory))
    result = ivy("check")
    assert result.exit_code == 0, result.output


def test_unclear_mark_in_host_prompt_is_logged(router, caplog):
    files = {"SOUL.md": "# Soul\nBe brief. <!-- privte -->"}
    router.send_chat(shapes.build_request(EASY_PROMPTS[0], system_message=shapes.build_system_message(files)))
    assert "SOUL.md:2: this mark seems to be misspelled" in caplog.text
