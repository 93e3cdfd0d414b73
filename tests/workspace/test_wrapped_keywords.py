"""A configured keyword that wraps across two lines of a workspace file labels both lines."""

from tests.support.factories import make_canary

KEYWORD = "Project Heron"
QUESTION = "Which format do convergence proofs use?"
PUBLIC_NOTE = "Convergence proofs go in LaTeX."
WRAPPED_TEMPLATES = [
    "Use the {} format for Project\nHeron and the {} layout.",
    "- Use the {} format for Project\n  Heron and the {} layout.",
    "> Use the {} format for project\n> heron and the {} layout.",
    "```\nuse the {} format for project\nheron and the {} layout\n```",
    "Use the {} format for Project <!-- public -->\nHeron and the {} layout. <!-- public -->",
]


def build_notes():
    """Return a file with one section for each template, and the unique word in each line that has the keyword."""
    sections = []
    canaries = []
    for template in WRAPPED_TEMPLATES:
        line_canaries = [make_canary(), make_canary()]
        sections.append(f"## Format\r\n{template.format(*line_canaries)}")
        canaries += line_canaries
    return "\n\n".join([*sections, f"## Proofs\n{PUBLIC_NOTE}"]), canaries


def find_received(model, canaries):
    return [canary for canary in canaries if model.has_received(canary)]


def test_wrapped_sealed_keyword_enters_no_prompt(start_with_files, local, cloud):
    text, canaries = build_notes()
    router = start_with_files({"TOOLS.md": text}, privacy={"sealed_keywords": [KEYWORD]})
    for model, requested_model in ((cloud, "cloud"), (local, "local")):
        router.send_chat(QUESTION, requested_model)
        assert model.has_received(PUBLIC_NOTE)
        assert find_received(model, canaries) == []


def test_wrapped_private_keyword_enters_no_public_prompt(start_with_files, local, cloud):
    text, canaries = build_notes()
    routing_config = {"routes": {"local": {"ceiling": "public"}}}
    router = start_with_files({"TOOLS.md": text}, privacy={"keywords": [KEYWORD]}, routing=routing_config)
    for model, requested_model in ((cloud, "cloud"), (local, "local")):
        router.send_chat(QUESTION, requested_model)
        assert model.has_received(PUBLIC_NOTE)
        assert find_received(model, canaries) == []


def test_wrapped_private_keyword_reaches_local_model(start_with_files, local):
    text, canaries = build_notes()
    start_with_files({"TOOLS.md": text}, privacy={"keywords": [KEYWORD]}).send_chat(QUESTION, "local")
    assert find_received(local, canaries) == canaries
