"""Every `LabelRule` and `ErrorCode` is recorded under its own value, never as `other`."""

from prometheus_client.parser import text_string_to_metric_families

from ivy_router.state.channels import Denied
from ivy_router.state.codes import ErrorCode, LabelRule
from ivy_router.store.journal import Journal
from tests.support.factories import EASY_PROMPTS


def test_every_reason_code_reaches_journal_and_metrics(start_router, monkeypatch):
    codes = [*LabelRule, *ErrorCode]
    pending_codes = iter(codes)

    async def deny_with_next_code(*_, **__):
        return Denied(next(pending_codes))

    router = start_router(journal={"enabled": True})
    monkeypatch.setattr(router.runtime.services.gate, "clear", deny_with_next_code)
    for _ in codes:
        router.send_chat(EASY_PROMPTS[0], "local")
    denial_counts = {
        sample.labels["rule"]: sample.value
        for family in text_string_to_metric_families(router.http.get("/metrics").text)
        for sample in family.samples
        if sample.name == "ivy_router_gate_denials_total"
    }
    assert denial_counts == dict.fromkeys(codes, 1)

    router.restart()  # Flushes the journal.
    assert [failure.code for turn in Journal(router.state_directory).read() for failure in turn.setbacks] == codes
