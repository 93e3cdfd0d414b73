"""LangChain's standard test suites. The image, audio and PDF cases need the internet, so they are disabled."""

import json

import pytest
from langchain_tests.integration_tests import ChatModelIntegrationTests
from langchain_tests.unit_tests import ChatModelUnitTests

from ivy_router.langchain_adapter.chat_model import ChatIvyRouter
from tests.support.factories import make_tool_call
from tests.support.router import CLOUD_MODEL

pytestmark = pytest.mark.filterwarnings("ignore:ChatIvyRouter ignores")
JOKE = {"setup": "Why do cats sit on keyboards?", "punchline": "To watch the mouse."}


def build_mock_reply(body):
    """Return a reply that depends on `body`, so that a tool or a response format that is not forwarded fails a test."""
    if body.get("response_format"):
        return json.dumps(JOKE)
    last_message = body["messages"][-1]
    if not body.get("tools") or last_message["role"] == "tool":
        return "A plain answer, in several chunks."
    function = body["tools"][0]["function"]
    argument_values = JOKE | {"input": 3, "customer_name": last_message["content"]}
    return make_tool_call(
        function["name"], **{name: argument_values.get(name, "1") for name in function["parameters"]["properties"]}
    )


class RouterModelMixin:
    chat_model_class = ChatIvyRouter
    supports_json_mode = True
    model_override_value = CLOUD_MODEL

    @pytest.fixture(autouse=True)
    def mock_models(self, router, local, cloud):
        local.reply = build_mock_reply
        cloud.reply = build_mock_reply
        self.router = router

    @pytest.fixture
    def benchmark(self):
        return lambda function: function()

    @pytest.fixture
    def vcr(self):
        return None

    @property
    def chat_model_params(self):
        return {"router": self.router, "model": "local"}


class TestUnit(RouterModelMixin, ChatModelUnitTests):
    pass


class TestIntegration(RouterModelMixin, ChatModelIntegrationTests):
    pass
