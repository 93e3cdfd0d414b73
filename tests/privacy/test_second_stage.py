"""A local turn skips the second-stage classifier. Every uncertain verdict is resolved before dependent egress."""

import pytest

from tests.privacy.support import (
    STICKY_THEN_CLOUD,
    build_read_turn,
    replace_detectors,
    with_and_without_session,
)
from tests.support.factories import (
    EASY_PROMPTS,
    HARD_PROMPT,
    make_benign_line,
    make_canary,
    make_user_message,
)
from tests.support.router import CLOUD_MODEL, LOCAL_MODEL


class TwoStageClassifier:
    """A topic classifier that is controlled by trigger words.

    The first stage returns `uncertain` for "hmm" and `likely_private` for "uh-oh".
    The second returns `private` for "ouch".
    """

    def __init__(self):
        self.second_stage_call_count = 0

    def classify_texts(self, texts, *, second_stage):
        if not second_stage:
            return [self._classify_first_stage(text) for text in texts]
        self.second_stage_call_count += 1
        return ["private" if "ouch" in text else "public" for text in texts]

    @staticmethod
    def _classify_first_stage(text):
        if "uh-oh" in text:
            return "likely_private"
        if "hmm" in text:
            return "uncertain"
        return "public"


@pytest.fixture(autouse=True)
def classifier(router):
    classifier = TwoStageClassifier()
    replace_detectors(router, topics=classifier)
    return classifier


def build_easy_read_turn(file_content):
    return build_read_turn(file_content, user_text=EASY_PROMPTS[0])


@with_and_without_session
@pytest.mark.parametrize(("file_content", "is_public"), [("hmm, hello", True), ("hmm, ouch", False)])
def test_reply_to_uncertain_text_inherits_final_verdict(
    router, local, cloud, classifier, session, file_content, is_public
):
    canary = make_canary()
    local.reply = make_benign_line(canary)
    history = build_easy_read_turn(file_content)
    history.append(router.send_chat(history, session=session).message)
    assert classifier.second_stage_call_count == 0

    response = router.send_chat([*history, make_user_message(HARD_PROMPT)], session=session)

    assert response.model == (CLOUD_MODEL if is_public else LOCAL_MODEL)
    assert cloud.has_received(canary) == is_public


def test_reply_is_withheld_when_its_uncertain_source_is_trimmed(router, local, cloud):
    canary = make_canary()
    local.reply = make_benign_line(canary)
    response = router.send_chat(build_easy_read_turn("hmm, ouch"))

    assert router.send_chat([response.message, make_user_message(HARD_PROMPT)]).model == CLOUD_MODEL
    assert not cloud.has_received(canary)


@pytest.mark.parametrize(
    ("text", "is_likely_private"), [("hmm, hello", False), ("uh-oh, hello", True), ("uh-oh, ouch", True)]
)
def test_likely_private_local_turn_starts_sticky_counter(router, local, cloud, classifier, text, is_likely_private):
    canary = make_canary()
    local.reply = make_benign_line(canary)
    assert router.send_chat(text, session="s").model == LOCAL_MODEL
    assert classifier.second_stage_call_count == 0

    models = [router.send_chat(follow_up, "cloud", "s").model for follow_up in EASY_PROMPTS[:4]]
    assert models == (STICKY_THEN_CLOUD if is_likely_private else [CLOUD_MODEL] * 4)

    router.send_chat(f"Put this in French:\n{make_benign_line(canary)}", "cloud", "other")
    assert cloud.has_received(canary) != is_likely_private


@pytest.mark.parametrize("requested_model", ["auto", "cloud"])
def test_likely_private_message_gets_second_stage_before_egress(router, requested_model):
    assert router.send_chat(f"uh-oh. {HARD_PROMPT}", requested_model).model == CLOUD_MODEL
    assert router.send_chat(f"uh-oh, ouch. {HARD_PROMPT}", requested_model).model == LOCAL_MODEL


def test_uncertain_verdict_is_resolved_before_cloud_fallback(router, local, cloud):
    local.fail_with_status(500)
    assert router.send_chat(build_easy_read_turn("hmm, ouch")).status == 503
    assert not cloud.received


def test_turn_labelled_private_by_second_stage_takes_private_route(router, cloud):
    response = router.send_chat(build_read_turn("hmm, ouch"))
    assert response.model == LOCAL_MODEL
    assert response.headers["x-ivy-route"] == "private"
    assert not cloud.received
