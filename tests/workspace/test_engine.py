"""The workspace context that each model receives, tested through the HTTP gateway."""

import json
import unicodedata

import pytest

from tests.hosts import shapes
from tests.support.factories import (
    EASY_PROMPTS,
    HARD_PROMPT,
    make_assistant_message,
    make_canary,
    make_private_message,
    make_system_message,
    make_tool_call,
    make_tool_result,
    make_user_message,
)
from tests.support.router import CLOUD_MODEL, LOCAL_MODEL, wait_until

KEY_QUESTION = "Where is the spare key?"
MEMORY_TEXT = "# Memory\n## Home\n- The spare key is under the zinc can.\n## Boat\n- The oars are varnished."
MEMORY_FILES = {"MEMORY.md": MEMORY_TEXT}


def assert_received(model, *texts):
    assert [text for text in texts if not model.has_received(text)] == []


def assert_not_received(model, *texts):
    assert [text for text in texts if model.has_received(text)] == []


def test_base_prompt_precedes_system_prompt_of_generic_client(start_with_files, local, cloud):
    router = start_with_files(shapes.WORKSPACE_FILES, context={"rules": ["Cite sources."]})
    expected_order = [
        shapes.WORKSPACE_FILES["SOUL.md"],
        "# Identity",
        "Ask before deleting",
        "Cite sources.",
        "Oslo",
        "Use metric units.",
    ]
    for model, requested_model in ((local, "local"), (cloud, "cloud")):
        router.send_chat([make_system_message("Use metric units."), make_user_message(HARD_PROMPT)], requested_model)
        prompt = model.chat_requests[0]["messages"][0]["content"]
        assert sorted(expected_order, key=prompt.index) == expected_order
        assert_not_received(model, "zinc", "Bestumkilen")
    assert_not_received(cloud, "Olstad")


def test_only_identity_fields_in_user_header_are_public(start_with_files, cloud):
    header = "# User\n- Language: Norwegian\n- Notes: HIDDEN\nHIDDEN too"
    router = start_with_files({"USER.md": f"{header}\n## Aunt\n- Timezone: HIDDEN\n# Other\n- Role: HIDDEN"})
    assert router.send_chat(HARD_PROMPT).model == CLOUD_MODEL
    assert_received(cloud, "Norwegian")
    assert_not_received(cloud, "HIDDEN")


def test_only_private_persona_lines_are_withheld_from_cloud(start_with_files, local, cloud):
    canary = make_canary()
    text = f"# Soul\nUse short paragraphs.\n{make_private_message(canary)}\n## Family\nHIDDEN\n## Style\nNo emoji."
    router = start_with_files({"SOUL.md": text})
    assert router.send_chat(HARD_PROMPT).model == CLOUD_MODEL
    assert_received(cloud, "short paragraphs", "No emoji")
    assert_not_received(cloud, canary, "HIDDEN")

    router.send_chat(EASY_PROMPTS[0], "local")
    assert_received(local, canary, "HIDDEN")


def test_oversized_persona_is_logged_and_not_truncated(start_with_files, local, caplog):
    text = "# Soul\n\n" + "\n".join(f"Rule {number}: write plain sentences." for number in range(40))
    router = start_with_files({"SOUL.md": text}, context={"persona_ceiling": 100})
    router.send_chat(EASY_PROMPTS[0])
    assert local.chat_requests[0]["messages"][0]["content"] == text
    assert "`context.persona_ceiling` is 100" in caplog.text


def test_reply_inherits_label_of_selected_notes(start_with_files, local, cloud):
    router = start_with_files(MEMORY_FILES)
    history = []
    local.script = ["Beneath the metal thing.", "Kilimanjaro."]
    questions = ["What about the oars?", "What is the tallest mountain in all of Africa?"]
    router.send_conversation(history, *questions, model="local")
    assert_received(local, "varnished")
    assert_not_received(local, "zinc")

    models = router.send_conversation(history, *EASY_PROMPTS[1:4], HARD_PROMPT, model="cloud")
    assert models[-1] == CLOUD_MODEL
    assert_not_received(cloud, "metal thing")


def test_private_reply_that_quotes_persona_does_not_block_cloud(start_with_files, local, cloud):
    persona = "Every answer should open with the conclusion and close with one example."
    router = start_with_files(MEMORY_FILES | {"SOUL.md": persona})
    history = []
    local.reply = f"Under the can.\n{persona}"
    router.send_conversation(history, KEY_QUESTION, *EASY_PROMPTS[:3], model="local")
    assert router.send_conversation(history, HARD_PROMPT) == [CLOUD_MODEL]
    assert_received(cloud, persona)


def test_cloud_and_public_route_receive_only_public_units(start_with_files, local, cloud):
    lines = [
        "## Maths",
        "- Convergence proofs go in LaTeX. <!-- public -->",
        "- Convergence HIDDEN.",
        "## X <!-- public -->",
        f"- Convergence again. {make_private_message('HIDDEN')}",
        f"- The convergence server has DB_PASSWORD=HIDDEN{make_canary()}",
    ]
    router = start_with_files({"MEMORY.md": "\n".join(lines)}, routing={"routes": {"local": {"ceiling": "public"}}})
    assert router.send_chat(HARD_PROMPT, "cloud").model == CLOUD_MODEL
    assert router.send_chat(HARD_PROMPT, "local").model == LOCAL_MODEL
    for model in (cloud, local):
        assert_received(model, "LaTeX")
        assert_not_received(model, "HIDDEN", "Maths")


@pytest.mark.parametrize("has_detectors", [True, False])
def test_sealed_text_enters_no_prompt(start_with_files, local, has_detectors):
    files = {
        "SOUL.md": "Be kind.\nMention osprey HIDDEN.",
        "MEMORY.md": f"{MEMORY_TEXT}\n- Other key HIDDEN <!-- sealed -->\n## Osprey\n- A spare key HIDDEN.",
        "skills/vault/SKILL.md": "The spare key HIDDEN.",
    }
    router = start_with_files(files, privacy={"sealed_keywords": ["osprey"], "sealed_paths": ["skills/vault"]})
    if not has_detectors:
        router.runtime.services.scanner.detectors = None
    grep_result = make_tool_result("a.md:7:- Other key HIDDEN\nb.md:1:fine")
    response = router.send_chat([make_user_message(KEY_QUESTION), make_tool_call("grep"), grep_result])
    assert response.model == LOCAL_MODEL
    assert_received(local, "Be kind", "zinc", "b.md:1:fine")
    assert_not_received(local, "HIDDEN")


def test_private_line_in_tool_result_keeps_turn_local(start_with_files, cloud):
    router = start_with_files(MEMORY_FILES | {"memory/2027/01-02.md": "- Lent Per the trailer"})
    expected_models = {
        "x:4:- Lent Per the trailer": LOCAL_MODEL,
        json.dumps(MEMORY_TEXT): LOCAL_MODEL,
        "## Home": CLOUD_MODEL,
    }
    for output, expected_model in expected_models.items():
        messages = [make_user_message(HARD_PROMPT), make_tool_call("exec", command="make"), make_tool_result(output)]
        assert router.send_chat(messages, "cloud").model == expected_model, output
    assert_not_received(cloud, "trailer", "zinc")


def test_private_files_stay_private_through_symlinks_and_map_sources(
    start_with_files, workspace_directory, tmp_path, cloud
):
    template = "Nesterov convergence notes: {}."
    (tmp_path / "elsewhere.md").write_text(template.format("outside") + " <!-- public -->")
    (workspace_directory / "skills").mkdir()
    (workspace_directory / "skills/out.md").symlink_to(tmp_path / "elsewhere.md")
    (workspace_directory / "skills/loop").symlink_to(workspace_directory)
    (workspace_directory / "SOUL.md").symlink_to(workspace_directory / "memory/a.md")
    files = {
        "memory/a.md": template.format("diary"),
        "USER.md": template.format("profile"),
        "a.md": template.format("textbook"),
    }
    map_config = {"sources": [".", "memory", "USER.md", "../*.md"], "score_floor": 0.0}
    router = start_with_files(files, context={"map": map_config})
    assert router.send_chat(HARD_PROMPT).model == CLOUD_MODEL
    assert_received(cloud, "textbook")
    assert_not_received(cloud, "outside", "diary", "profile")


@pytest.mark.parametrize(
    ("name", "encoding"),
    [("MEMORY.md", "utf-16"), ("USER.md", "utf-16-le"), ("AGENTS.md", "cp1252"), ("memory/a.md", "utf-32")],
)
def test_undecodable_file_blocks_cloud_until_fixed(start_with_files, write_files, cloud, caplog, name, encoding):
    router = start_with_files({name: "## Santé\n- Clé sous le pot".encode(encoding)})
    response = router.send_chat(HARD_PROMPT, "cloud")
    assert response.model == LOCAL_MODEL
    assert "workspace_unreadable" in response.headers["x-ivy-reason"]
    assert not cloud.chat_requests
    assert name in caplog.text
    assert "Save it as UTF-8" in caplog.text

    write_files({name: "Use plain text."})
    assert router.send_chat(HARD_PROMPT, "cloud").model == CLOUD_MODEL


@pytest.mark.parametrize("is_embedded", [False, True])
@pytest.mark.parametrize("line_ending", ["\n", "\r\n", "\r", "\x85", "\u2028", "\n\ufeff"])
def test_marks_and_headings_apply_with_any_line_ending(start_with_files, cloud, line_ending, is_embedded):
    texts = {
        "SOUL.md": "## Family\nHIDDEN\n## Style\nUse plain text.\nSanté:\nHIDDEN\n## Form\nHIDDEN <!-- privé -->",
        "MEMORY.md": "## Maths <!-- public -->\n- Convergence proofs go in LaTeX.\n## Other\n- Convergence HIDDEN.",
    }
    files = {
        name: "\ufeff" + unicodedata.normalize("NFD", text).replace("\n", line_ending) for name, text in texts.items()
    }
    privacy_config = {"allow": ["Use plain text", "Convergence proofs go in LaTeX"]}
    router = start_with_files({} if is_embedded else files, privacy=privacy_config)
    messages = (
        shapes.build_request(HARD_PROMPT, system_message=shapes.build_system_message(files))
        if is_embedded
        else HARD_PROMPT
    )
    assert router.send_chat(messages).model == CLOUD_MODEL
    assert_received(cloud, "Use plain text", "LaTeX")
    assert_not_received(cloud, "HIDDEN")


def test_file_edits_apply_without_restart(start_with_files, write_files, local):
    router = start_with_files(MEMORY_FILES | {"skills/a/SKILL.md": "Knots: tie a bowline."})
    router.send_chat(KEY_QUESTION)
    write_files({"MEMORY.md": MEMORY_TEXT.replace("zinc", "lead"), "soul.md": "Be droll."})
    router.send_chat(KEY_QUESTION)
    second_request = str(local.chat_requests[1])
    assert "lead" in second_request
    assert "droll" in second_request
    assert "zinc" not in second_request

    def is_new_skill_selected():
        router.send_chat("How do I tie knots?", "local")
        return local.has_received("sheepshank")

    write_files({"skills/a/SKILL.md": "Knots: tie a sheepshank."})
    wait_until(is_new_skill_selected)


def test_selection_continues_after_unit_over_budget(start_with_files, local):
    text = f"## Spare key\n- {'Long story. ' * 30}\n## Shed\n- One key hangs on a nail."
    router = start_with_files({"MEMORY.md": text}, context={"budgets": {"memory": 100}})
    router.send_chat(KEY_QUESTION)
    assert_received(local, "on a nail")
    assert_not_received(local, "Long story")


def test_selection_uses_domains_aliases_validity_and_directives(start_with_files, local):
    files = {
        "TOOLS.md": "## Cameras\n- porch-cam\n## Speakers\n- den-speaker",
        "AGENTS.md": "## Conventions\n- four-spaces\n## Old cameras\n- attic-cam",
        "USER.md": "## Directives\n<!-- observed: 2026-01-01 | status: superseded -->\n- Always rhyme.\n- Never shout.",
    }
    context = {"aliases": {"cameras": ["webcam"]}, "domains": {"code": ["conventions"]}, "superseded": ["old"]}
    router = start_with_files(files, context=context)
    router.send_chat("Write a Python function that reads a frame from the webcam.", "local")
    assert_received(local, "porch-cam", "four-spaces", "Never shout")
    assert_not_received(local, "den-speaker", "attic-cam", "rhyme")


def test_map_selects_top_three_chunks_with_two_keywords(start_with_files, local):
    files = {
        f"skills/s{index}/SKILL.md": f"Brew oolong tea, way{index}. {'Padding here. ' * index}" for index in range(5)
    }
    files |= {"skills/x/SKILL.md": "oolong " * 50 + "repeated", "skills/y/SKILL.md": "Sand a table."}
    start_with_files(files).send_chat("How do I brew oolong?", "local")
    assert_received(local, "way0", "way1", "way2")
    assert_not_received(local, "way3", "way4", "repeated")


def test_skill_matches_by_front_matter(start_with_files, local):
    router = start_with_files({"skills/a/SKILL.md": "---\nname: a\ndescription: Splices rope.\n---\n# A\nSteps."})
    router.send_chat("Splice a rope", "local")
    assert_received(local, "Splices rope")


def test_workspace_parse_error_keeps_turn_local(start_with_files, cloud, monkeypatch):
    router = start_with_files(MEMORY_FILES)
    monkeypatch.setattr("ivy_router.workspace.chunking.parse_markdown_lines", None)
    assert router.send_chat(HARD_PROMPT, "cloud").model == LOCAL_MODEL
    assert not cloud.chat_requests


def test_memory_question_stays_local_after_cloud_turn(start_with_files, local):
    router = start_with_files({"MEMORY.md": "- The kayak paddles are varnished with tung oil."})
    models = router.send_conversation([], HARD_PROMPT, "How are the kayak paddles varnished?")
    assert models == [CLOUD_MODEL, LOCAL_MODEL]
    assert_received(local, "tung oil")


def test_agent_with_other_workspace_uses_embedded_files(start_with_files, tmp_path, local):
    router = start_with_files(MEMORY_FILES | {"SOUL.md": "Be droll."})
    host_prompt = shapes.build_system_message({"SOUL.md": "Be stern."}, str(tmp_path))
    router.send_chat(shapes.build_request(KEY_QUESTION, system_message=host_prompt), "local")
    assert_received(local, "stern")
    assert_not_received(local, "droll", "zinc")


def test_summary_request_gets_no_base_prompt(start_with_files, local):
    messages = [
        make_system_message("You are a context summarization assistant."),
        make_user_message(KEY_QUESTION),
        make_assistant_message("Yes."),
        make_user_message("Go on."),
    ]
    start_with_files(shapes.WORKSPACE_FILES).send_chat(messages)
    assert local.chat_requests[0]["messages"] == messages
