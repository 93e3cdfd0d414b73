"""Only the private lines of a generic client's system prompt are withheld."""

import pytest

from tests.support.factories import (
    HARD_PROMPT,
    make_canary,
    make_system_message,
    make_user_message,
)
from tests.support.router import CLOUD_MODEL


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "passage_template",
    [
        "I was diagnosed with lupus\nbeside the {} mill.",
        "I was diagnosed with lupus at\nSaint {} mill.",
        "I was diagnosed with lupus,\n12 days before {}.",
        "<memories>\n- The kettle is a {}.\n</memories>",
        "<user_memory source='x'>The kettle is a {}.</user_memory>",
        '<file path="/w/MEMORY.md">\n# Kitchen\n- The kettle is a {}.\n</file>',
        "--- MEMORY.md ---\n# Kitchen\n- The kettle is a {}.\n--- STYLE.md ---",
        "Contents of /w/memory/2027-01-01.md:\n- The kettle is a {}.\nContents of /w/STYLE.md:",
        "Memories:\n- The kettle is a {}.\n2. It is red.\n",
        "**Relevant memories:**\n\n- The kettle is a {}.",
    ],
)
def test_only_private_passage_is_withheld(router, cloud, passage_template, newline):
    canary = make_canary()
    prompt = f"You write Rust.\nDo not edit MEMORY.md\nAvoid macros.\n{passage_template.format(canary)}\nUse tabs."
    messages = [make_system_message(prompt.replace("\n", newline)), make_user_message(HARD_PROMPT)]

    assert router.send_chat(messages).model == CLOUD_MODEL
    assert cloud.has_received("Avoid macros.")
    assert cloud.has_received("Use tabs.")
    assert not cloud.has_received(canary)
