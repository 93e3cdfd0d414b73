"""Builders of synthetic requests in the format of OpenClaw 2026.9.6."""

import json

from tests.support.factories import make_system_message, make_user_message

WORKSPACE_DIRECTORY = "/home/molstad/.openclaw/workspace"
SKILLS_DIRECTORY = "/opt/lobster/node_modules/openclaw/skills"
HOST_NAME = "attic-nuc"
SENDER_ID = "7741902265"
TIMESTAMP_PREFIX = "[Sat 2027-01-02 16:55 UTC] "
RUNTIME_LINE = (
    f"Runtime: agent=main | session=agent:main:main | host={HOST_NAME} | repo={WORKSPACE_DIRECTORY} | os=Linux"
)
WORKSPACE_FILES = {
    "AGENTS.md": "# Agents\n## Red Lines\n- Ask before deleting a file.\n## Tools\n- The printer is called inkwell.",
    "SOUL.md": "# Soul\nAnswer in short paragraphs.",
    "IDENTITY.md": "# Identity\n- **Name:** Fern",
    "USER.md": "# User\n- **Name:** Maren Olstad\n- **Timezone:** Europe/Oslo\n\n## Context\n- Rows at Bestumkilen.",
    "MEMORY.md": "# Memory\n## Home\n- The spare key is under the zinc watering can.",
}
_DEFAULT_INTERNAL_CONTEXT = "No work is running."
_FILLER_LINE_COUNT = 800


def build_system_message(files=WORKSPACE_FILES, workspace_directory=WORKSPACE_DIRECTORY, dynamic_sections=""):
    """Return OpenClaw's system message, with `files` embedded and `dynamic_sections` in its dynamic block."""
    filler = "".join(f"Habit {index}: choose the plainest tool for the job.\n" for index in range(_FILLER_LINE_COUNT))
    embedded_files = "".join(
        f"## {workspace_directory}/{file_name}\n{content}\n" for file_name, content in files.items()
    )
    return make_system_message(
        "<!-- openclaw:attempt:STABLE -->\n"
        f"## Tooling\n{filler}"
        "### Deferred Tool Schemas\n- web_fetch (core): Gets a page.\n- automations (core): Runs things later.\n"
        "## Skills\n"
        "<available_skills>\n"
        "  <skill>\n"
        "    <name>tides</name>\n"
        "    <description>Tide tables &amp; charts.</description>\n"
        f"    <location>{SKILLS_DIRECTORY}/tides/SKILL.md</location>\n"
        "  </skill>\n"
        "</available_skills>\n"
        f"## Workspace\nWorking directory: {workspace_directory}\n"
        f"# Project Context\n{embedded_files}"
        "<!-- /openclaw:attempt:STABLE -->\n"
        "<!-- openclaw:attempt:DYNAMIC -->\n"
        "## Temporal Context\nCurrent date: 2027-01-02\nTime zone: UTC\n"
        "## Silent Replies\nSay NO_REPLY.\n"
        f"{dynamic_sections}"
        "## Runtime\nModel: router/auto\n"
        "<!-- /openclaw:attempt:DYNAMIC -->"
    )


def build_sender_block(**extra_fields):
    """Return the metadata block that precedes a message from a chat channel, with `extra_fields` added."""
    fields = {
        "chat_id": f"telegram:{SENDER_ID}",
        "sender": {"id": SENDER_ID, "name": "Ola Tvedt", "username": "olat_9"},
    }
    return f"Conversation info: ⟦openclaw:ctx⟧\n```json\n{json.dumps(fields | extra_fields)}\n```\n\n"


def build_internal_context(text=_DEFAULT_INTERNAL_CONTEXT):
    """Return `text` between OpenClaw's internal context delimiters."""
    return f"<<<BEGIN_OPENCLAW_INTERNAL_CONTEXT>>>\n{text}\n<<<END_OPENCLAW_INTERNAL_CONTEXT>>>"


def make_timestamped_message(text):
    """Return a user message that has OpenClaw's timestamp before `text`."""
    return make_user_message(TIMESTAMP_PREFIX + text)


def build_request(first_text, *later_messages, system_message=None, context=_DEFAULT_INTERNAL_CONTEXT):
    """Return a request's messages: the system message, the user's `first_text`, `later_messages` and `context`."""
    context_message = make_user_message([{"type": "text", "text": build_internal_context(context)}])
    return [
        system_message or build_system_message(),
        make_timestamped_message(f"{first_text}\n\n{RUNTIME_LINE}"),
        *later_messages,
        context_message,
    ]
