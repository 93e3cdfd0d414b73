"""No search or delegation leaves for a turn that the owner keeps local."""

import pytest

from tests.support.factories import make_canary, make_tool, make_tool_call
from tests.support.router import CLOUD_MODEL, LOCAL_MODEL

parametrize_local_turns = pytest.mark.parametrize(
    ("model", "prefix"), [("local", ""), (LOCAL_MODEL, ""), ("cloud", "Stay local. ")]
)


@parametrize_local_turns
def test_router_search_is_refused(router, local, search_engine, model, prefix):
    local.script = [make_tool_call("ivy_web_search", query="tide tables")]
    assert router.send_chat(f"{prefix}Search the web for tide tables.", model).model == LOCAL_MODEL
    assert len(local.chat_requests) == 2
    assert not search_engine.received


@parametrize_local_turns
def test_host_search_is_refused(router, local, model, prefix):
    local.script = [make_tool_call("web_search", query="tide tables")]
    assert not router.send_chat(f"{prefix}Find tide tables.", model, tools=[make_tool("web_search")]).tool_calls


@pytest.mark.parametrize("headers", [{"x-ivy-session": "s"}, {}])
def test_direct_call_is_refused_after_restart(router, search_engine, cloud, headers):
    message = f"Is {make_canary()} for sale?"
    router.send_chat(message, "local", headers=headers)
    router.restart()
    for name, arguments in (
        ("ivy_web_search", {"query": "depots"}),
        ("delegate_work", {"task": "Hi", "target": CLOUD_MODEL}),
    ):
        response = router.http.post(f"/v1/tools/{name}", json=arguments | {"message": message}, headers=headers)
        assert response.json()["rule"] in ("owner.model_local", "conversation")
    assert not search_engine.received
    assert not cloud.chat_requests
