"""A real Ollama as the routing advisor."""

import pytest

from ivy_router.routing import advisor_formats
from tests.support.factories import EASY_PROMPTS
from tests.support.router import make_model_configs

pytestmark = pytest.mark.live


def test_small_model_reply_conforms_to_advisor_schema(start_router, local, cloud, ollama, monkeypatch):
    parse_model_reply = advisor_formats.parse_model_reply
    parsed_signals = []

    def parse_and_record(*arguments):
        signals = parse_model_reply(*arguments)
        parsed_signals.append(signals)
        return signals

    monkeypatch.setattr(advisor_formats, "parse_model_reply", parse_and_record)
    advisor_model = {
        "name": "classifier",
        "provider": "ollama",
        "model": ollama.model,
        "base_url": ollama.url,
        "context_window": 512,
    }
    advisor = {"kind": "ollama", "model": advisor_model["name"], "below_confidence": 1.0, "timeout_s": 100.0}
    router = start_router(models=[*make_model_configs(local, cloud), advisor_model], routing={"advisor": advisor})

    response = router.send_chat(EASY_PROMPTS[0])

    assert len(parsed_signals) == 1
    assert response.headers["x-ivy-reason"].startswith(f"{parsed_signals[0].category}, score")
