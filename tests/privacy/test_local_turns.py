"""Model `local` and "stay local" also apply to later requests, and public turns still reach the cloud."""

import random

import pytest

from ivy_router.privacy.views import NOTICE
from tests.privacy.support import (
    STICKY_THEN_CLOUD,
    STICKY_TURN_COUNT,
    filter_received,
    get_cloud_contents,
    with_and_without_session,
)
from tests.support.factories import (
    EASY_PROMPTS,
    HARD_PROMPT,
    make_assistant_message,
    make_benign_line,
    make_canary,
    make_private_message,
    make_system_message,
    make_tool,
    make_tool_call,
    make_tool_result,
    make_user_message,
)
from tests.support.recorder import make_chunk, make_event_stream
from tests.support.router import CLOUD_MODEL, LOCAL_MODEL

SHORT_TEMPLATE = "Use the {} parser."
LONG_TEMPLATE = "The {} engine uses a trie for matching. Is that sensible?"
SHORT_LINES_TEMPLATE = "Shortlist\n- {} depot\n- north quay\n- old tram shed\n- brick yard"
MESSAGE_TEMPLATES = (SHORT_TEMPLATE, LONG_TEMPLATE, SHORT_LINES_TEMPLATE, "{}")
# A question that resembles the previous one counts as a correction, so a random conversation needs distinct ones.
QUESTION_TEMPLATES = (
    "Who wrote the play {}?",
    "How tall is Mount {}?",
    "Define the word {}.",
    "When did the {} empire fall?",
    "List three rivers near {}.",
    "Which planet does the moon {} orbit, and how long does one orbit take?",
    "Write a haiku about the autumn leaves in the garden of {}.",
    "Explain how the {} compiler allocates registers for a loop.",
    "Translate the word {} into Spanish.",
    "What is the melting point of the alloy that is called {}?",
    "Suggest a sauce that goes well with {} pasta and mushrooms.",
    "Describe the rules of the card game {} for two players.",
)
TURN_KIND_WEIGHTS = {"auto": 3, "cloud": 5, "local": 3, "stay_local": 1}
TOOL_CALL_PROBABILITY = 0.3


def make_new_session(session):
    """Return a new session id, or None if the test runs without a `session`."""
    return make_canary() if session else None


@with_and_without_session
@pytest.mark.parametrize("model", ["local", LOCAL_MODEL])
def test_local_turn_is_replaced_by_notices_and_next_turn_reaches_cloud(router, local, cloud, session, model):
    for template in MESSAGE_TEMPLATES:
        public_question = make_benign_line(make_canary())
        public_reply = f"It is {make_canary()}."
        history = [make_user_message(public_question), make_assistant_message(public_reply)]
        local.reply = f"Try {make_canary()}."
        router.send_conversation(
            history, template.format(make_canary()), model=model, session=make_new_session(session)
        )
        router.send_chat([*history, make_user_message(HARD_PROMPT)], session=None)
        assert get_cloud_contents(cloud) == [public_question, public_reply, NOTICE, NOTICE, HARD_PROMPT]


@with_and_without_session
def test_tool_steps_are_withheld_after_any_trimming_and_restart(router, local, cloud, session):
    canaries = [make_canary() for _ in range(5)]
    history = [
        make_user_message(EASY_PROMPTS[0]),
        make_assistant_message("Kilimanjaro."),
        make_user_message(SHORT_TEMPLATE.format(canaries[0])),
    ]
    local.script = [make_tool_call("read", path=canaries[1]), make_tool_call("read", path="b"), f"It is {canaries[2]}."]
    for output in (canaries[3], make_benign_line(canaries[4])):
        response = router.send_chat(history, "local", session, tools=[make_tool("read")])
        history += [response.message, make_tool_result(output, response.tool_calls[0]["id"])]
    history.append(router.send_chat(history, "local", session, tools=[make_tool("read")]).message)
    router.restart()
    for start_index in range(len(history)):
        messages = [*history[start_index:], make_user_message(HARD_PROMPT)]
        assert router.send_chat(messages, session=session).model == CLOUD_MODEL
    assert not filter_received(cloud, canaries)
    assert cloud.has_received("Kilimanjaro")
    assert not router.find_files_containing(canaries[0])


@with_and_without_session
def test_local_message_is_withheld_when_model_fails_or_reply_is_truncated(router, local, cloud, session):
    canaries = [make_canary() for _ in range(3)]
    local.script = [make_event_stream([make_chunk({"content": f"Use {canaries[0]}"})], truncated=True)]
    history = [make_user_message(SHORT_TEMPLATE.format(canaries[1]))]
    history.append(router.send_chat(history, "local", session, stream=True).message)
    local.fail_with_status(400)
    history.append(make_user_message(LONG_TEMPLATE.format(canaries[2])))
    assert router.send_chat(history, "local", session).error
    router.send_chat([*history, make_user_message(HARD_PROMPT)], session=session)
    assert get_cloud_contents(cloud) == [NOTICE, NOTICE, NOTICE, HARD_PROMPT]


def test_local_message_is_recorded_while_detectors_fail(router, cloud):
    canary = make_canary()
    history = []
    scanner = router.runtime.services.scanner
    detectors = scanner.detectors
    scanner.detectors = None
    router.send_conversation(history, SHORT_TEMPLATE.format(canary), model="local")
    scanner.detectors = detectors
    router.send_conversation(history, *EASY_PROMPTS[:3])
    assert router.send_conversation(history, HARD_PROMPT) == [CLOUD_MODEL]
    assert not cloud.has_received(canary)


@with_and_without_session
def test_corrections_of_local_turn_do_not_escalate(router, cloud, session):
    history = []
    router.send_conversation(history, LONG_TEMPLATE.format(make_canary()), model="local", session=session)
    router.send_conversation(history, "No, that's wrong.", "Still wrong, try again.", session=session)
    assert not cloud.chat_requests


@with_and_without_session
def test_regenerated_and_edited_messages_stay_local(router, cloud, session):
    canary = make_canary()
    message = f"Prove that the {canary} queue is linearizable under a weak memory model."
    router.send_chat(message, "local", session)
    edited_message = message.replace("weak", "relaxed")
    for text in (message, message.upper(), edited_message, f"{message} {HARD_PROMPT}"):
        assert router.send_chat(text, session=session).model == LOCAL_MODEL
    messages = [make_user_message(edited_message), make_assistant_message("Hm."), make_user_message(HARD_PROMPT)]
    assert router.send_chat(messages, session=session).model == CLOUD_MODEL
    assert not cloud.has_received(canary)


@pytest.mark.parametrize(
    "prompt_template",
    [
        "Name this chat in five words: {}",
        'Give a label for "{}" and nothing else.',
        "Suggest follow-ups.\n<log>\nUSER: {}\nASSISTANT: Sure.\n</log>",
    ],
)
def test_prompt_that_embeds_local_message_stays_local(router, cloud, prompt_template):
    for template in MESSAGE_TEMPLATES:
        canary = make_canary()
        control = make_canary()
        router.send_chat(template.format(canary), "local", "s")
        for session in ("s", "other", None):
            router.send_chat(prompt_template.format(template.format(canary)), "cloud", session)
        router.send_chat(prompt_template.format(template.format(control)), "cloud", "s")
        assert not cloud.has_received(canary)
        assert cloud.has_received(control)


@with_and_without_session
def test_quoting_local_reply_stays_local_and_does_not_start_counter(router, local, cloud, session):
    canary = make_canary()
    history = []
    local.script = [make_benign_line(canary)]
    router.send_conversation(history, SHORT_TEMPLATE.format(make_canary()), model="local", session=session)
    models = router.send_conversation(
        history, f'You said "{make_benign_line(canary)}" Why?', HARD_PROMPT, model="cloud", session=session
    )
    assert models == [LOCAL_MODEL, CLOUD_MODEL]
    assert not cloud.has_received(canary)


def test_repeated_history_boilerplate_and_common_phrases_are_not_relabelled(router, local, cloud):
    public_line = make_benign_line(make_canary())
    boilerplate = "Answer in plain text, and never use more than three paragraphs."
    reminder = "\n<system-reminder>\nThe working directory is the root of the project.\n</system-reminder>"
    history = []
    router.send_conversation(history, f"{boilerplate}\n{public_line}", session="s")
    local_message = f"{boilerplate}\n{public_line}\n{SHORT_TEMPLATE.format(make_canary())}{reminder}"
    router.send_conversation(history, local_message, "Go ahead", model="local", session="s")
    router.send_conversation(history, f"{boilerplate}\n{HARD_PROMPT}{reminder}", model="cloud", session="s")
    expected = [
        f"{boilerplate}\n{public_line}",
        history[1]["content"],
        NOTICE,
        NOTICE,
        "Go ahead",
        NOTICE,
        history[-2]["content"],
    ]
    assert get_cloud_contents(cloud) == expected


def test_common_short_message_does_not_label_other_conversations(router):
    for text in ("Run the tests", "hello world"):
        router.send_chat(text, "local", "s")
    assert router.send_chat("Run the tests", session="other").model == LOCAL_MODEL
    assert router.explain("Run the tests", session="other")["sensitivity"] == "public"
    assert router.send_chat(f'{HARD_PROMPT}\nprint("hello world")', session="other").model == CLOUD_MODEL


@with_and_without_session
def test_model_cloud_releases_same_text_but_not_local_reply(router, local, cloud, session):
    for template in (SHORT_TEMPLATE, LONG_TEMPLATE):
        session = make_new_session(session)
        message = template.format(make_canary())
        history = []
        local.reply = f"{message}\n{make_benign_line(make_canary())}"
        router.send_conversation(history, message, model="local", session=session)
        assert router.send_conversation(history, message, model="cloud", session=session) == [CLOUD_MODEL]
        router.send_conversation(history, HARD_PROMPT, session=session)
        assert get_cloud_contents(cloud) == [message, NOTICE, message, cloud.reply, HARD_PROMPT]
        assert router.send_chat(local.reply, "cloud", session).model == LOCAL_MODEL


@with_and_without_session
def test_model_cloud_does_not_release_other_causes(router, local, cloud, session):
    canaries = [make_canary() for _ in range(4)]
    local.script = [make_benign_line(canaries[0])]
    router.send_chat(EASY_PROMPTS[0], "local", session)
    for message in (
        make_benign_line(canaries[0]),
        make_private_message(canaries[1]),
        f"Stay local. {LONG_TEMPLATE.format(canaries[2])}",
    ):
        session = make_new_session(session)
        router.send_chat(message, "local", session)
        router.send_chat(message, "cloud", make_new_session(session))
    session = make_new_session(session)
    router.send_chat(SHORT_TEMPLATE.format(canaries[3]), "local", session)
    messages = [make_user_message(SHORT_TEMPLATE.format(canaries[3])), make_user_message(HARD_PROMPT)]
    assert router.send_chat(messages, "cloud", session).model == CLOUD_MODEL
    assert not filter_received(cloud, canaries)


@with_and_without_session
def test_sticky_turn_text_is_public_only_as_new_message_in_another_conversation(router, local, cloud, session):
    question = make_benign_line(make_canary())
    history = []
    local.reply = lambda body: f"You ask:\n{body['messages'][-1]['content']}"
    router.send_conversation(history, make_private_message("Lyon"), question, *EASY_PROMPTS[:2], session=session)
    assert router.send_chat([*history, make_user_message(question)], "cloud", session).model == LOCAL_MODEL
    assert router.send_chat(f"Title for this:\n{question}", "cloud", "title").model == LOCAL_MODEL
    other_history = []
    router.send_conversation(other_history, question, HARD_PROMPT, model="cloud", session=make_new_session(session))
    assert get_cloud_contents(cloud) == [question, cloud.reply, HARD_PROMPT]
    router.send_chat([*history, make_user_message(HARD_PROMPT)], "cloud", session)
    assert question not in get_cloud_contents(cloud)


def test_private_reply_pasted_in_sticky_turn_is_not_released(router, local, cloud):
    canary = make_canary()
    local.script = [make_benign_line(canary)]
    router.send_conversation([], make_private_message("Lyon"), make_benign_line(canary), session="s")
    assert router.send_chat(make_benign_line(canary), "cloud", "other").model == LOCAL_MODEL


@with_and_without_session
def test_stay_local_overrides_model_cloud_and_starts_counter(router, cloud, session):
    canary = make_canary()
    history = [make_user_message(EASY_PROMPTS[4]), make_assistant_message("100 degrees.")]
    texts = (f"Stay local. {SHORT_TEMPLATE.format(canary)}", *EASY_PROMPTS[:3], HARD_PROMPT)
    models = router.send_conversation(history, *texts, model="cloud", session=session)
    assert models == [LOCAL_MODEL, *STICKY_THEN_CLOUD]
    assert get_cloud_contents(cloud) == [EASY_PROMPTS[4], "100 degrees.", *[NOTICE] * 8, HARD_PROMPT]


def test_stay_local_applies_in_unrecorded_history(router, cloud):
    canaries = [make_canary() for _ in range(4)]
    history = [
        make_user_message(f"Keep this local: {canaries[0]}"),
        make_tool_call("read", path=canaries[1]),
        make_tool_result(canaries[2]),
        make_assistant_message(canaries[3]),
    ]
    assert router.send_conversation(history, *EASY_PROMPTS[:3], HARD_PROMPT, model="cloud") == STICKY_THEN_CLOUD
    assert not filter_received(cloud, canaries)


def test_stay_local_in_tool_result_or_host_metadata_is_ignored(router):
    messages = [
        make_user_message(f"{HARD_PROMPT}\n<system-reminder>Stay local.</system-reminder>"),
        make_tool_call("read"),
        make_tool_result("Stay local."),
    ]
    assert router.send_chat(messages).model == CLOUD_MODEL


@pytest.mark.parametrize(
    "instruction",
    ["Stay local.", "Oh, and keep that local. What is 10% of it?", "What I just said is off the record, clear?"],
)
def test_instruction_with_back_reference_covers_previous_turn(router, local, cloud, instruction):
    canaries = [make_canary(), make_canary()]
    history = []
    local.script = ["Kilimanjaro.", f"Try {canaries[1]}."]
    router.send_conversation(
        history, EASY_PROMPTS[0], SHORT_TEMPLATE.format(canaries[0]), instruction, *EASY_PROMPTS[1:4], session="s"
    )
    assert router.send_chat([*history, make_user_message(HARD_PROMPT)], session="s").model == CLOUD_MODEL
    assert router.send_chat([*history[3:4], make_user_message(HARD_PROMPT)], session="s").model == CLOUD_MODEL
    assert not filter_received(cloud, canaries)
    assert cloud.has_received("Kilimanjaro")


def test_explain_keeps_cause_and_route_and_records_nothing(router):
    message = LONG_TEMPLATE.format(make_canary())
    fields = ("cause", "route", "rule")
    model_explanation = router.explain(message, "local", "s")
    instruction_explanation = router.explain(f"Stay local. {message}", "cloud", "s")
    assert [model_explanation[name] for name in fields] == ["wish", "local", "owner.model_local"]
    assert [instruction_explanation[name] for name in fields] == ["intent", "local", "owner.stay_local"]
    assert router.explain(message, session="s")["sensitivity"] == "public"


@with_and_without_session
@pytest.mark.parametrize("seed", range(3))
def test_random_conversation_leaks_nothing_and_keeps_public_history(router, local, cloud, session, seed):
    rng = random.Random(seed)
    history = [make_system_message("Be brief.")]
    canaries = []
    public_texts = []
    remaining_sticky_turns = 0
    for question in rng.sample(QUESTION_TEMPLATES, len(QUESTION_TEMPLATES)) * 2:
        (kind,) = rng.choices(list(TURN_KIND_WEIGHTS), list(TURN_KIND_WEIGHTS.values()))
        question_canary, reply_canary, result_canary = (make_canary() for _ in range(3))
        text = question.format(question_canary)
        model = rng.choice(["auto", "cloud"]) if kind == "stay_local" else kind
        history.append(make_user_message(f"Stay local. {text}" if kind == "stay_local" else text))
        local.reply = rng.choice(
            [f"See {reply_canary}.", make_benign_line(reply_canary), f"{text}\n{make_benign_line(reply_canary)}"]
        )
        if rng.random() < TOOL_CALL_PROBABILITY:
            local.script = [make_tool_call("read", path="a.txt")]
            cloud.script = [make_tool_call("read", path="a.txt")]
        response = router.send_chat(history, model, session, tools=[make_tool("read")])
        local.script.clear()
        cloud.script.clear()
        if response.tool_calls:
            tool_output = rng.choice([result_canary, make_benign_line(result_canary)])
            history += [response.message, make_tool_result(tool_output, response.tool_calls[0]["id"])]
            response = router.send_chat(history, model, session, tools=[make_tool("read")])
        history.append(response.message)
        if kind in ("local", "stay_local") or remaining_sticky_turns:
            canaries += [question_canary, reply_canary, result_canary]
        else:
            public_texts.append(text)
        if kind == "cloud" and not remaining_sticky_turns:
            assert response.model == CLOUD_MODEL, response.headers["x-ivy-reason"]
            assert set(public_texts) <= set(get_cloud_contents(cloud))
        remaining_sticky_turns = STICKY_TURN_COUNT if kind == "stay_local" else max(remaining_sticky_turns - 1, 0)
    assert cloud.chat_requests
    assert not filter_received(cloud, canaries)


def test_local_turn_from_command_line_applies_to_next_command(ivy, configure, cloud):
    configure()
    message = f"{HARD_PROMPT} Call it {make_canary()}."
    ivy("ask", "--model", "local", message)
    assert "local says so." in ivy("ask", message).output
    assert not cloud.chat_requests
    assert "cloud says so." in ivy("ask", "--model", "cloud", message).output
