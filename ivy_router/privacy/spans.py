"""Replaces labelled spans of a text."""

from ivy_router.state.scans import Span


def replace_spans(text: str, spans: list[Span], notice: str) -> str:
    """Replace each run of adjacent `spans` in `text` with one `notice`, so that their number is not disclosed."""
    segments: list[str] = []
    offset = 0
    for start, end, _ in sorted(spans, key=lambda span: span[0]):
        preceding_text = text[offset:start]
        if not segments or preceding_text.strip():
            segments += [preceding_text, notice]
        offset = max(offset, end)
    segments.append(text[offset:])
    return "".join(segments)
