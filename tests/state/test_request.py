import pytest

from ivy_router import BadRequestError
from ivy_router.state.request import MAX_NESTING, parse_request
from tests.support.factories import EASY_PROMPTS, make_user_message


def make_nested_body(depth):
    metadata = []
    for _ in range(depth - 2):
        metadata = [metadata]
    return {"messages": [make_user_message("Hello")], "metadata": metadata}


def test_body_at_nesting_limit_is_accepted():
    body = make_nested_body(MAX_NESTING)
    assert parse_request(body).body is body


def test_body_over_nesting_limit_is_refused():
    with pytest.raises(BadRequestError, match=f"nested at most {MAX_NESTING} deep"):
        parse_request(make_nested_body(MAX_NESTING + 1))


def test_deeply_nested_json_reply_reaches_client(router, local):
    local.reply = "[" * 300 + "]" * 300
    assert router.send_chat(EASY_PROMPTS[0]).text == local.reply
