"""A host's metadata is never sent to the cloud. These two rules keep its content from leaking by another path."""

from dataclasses import replace

from ivy_router.privacy.scanner import TextScanner
from ivy_router.state.codes import LabelRule
from ivy_router.state.errors import DetectorError
from ivy_router.state.labels import PUBLIC, Label, Level, get_highest_label
from ivy_router.state.messages import get_message_text
from ivy_router.state.request_labels import RequestLabels
from ivy_router.state.transcript import Transcript

_HOST_METADATA = Label(Level.PRIVATE, LabelRule.HOST_ENVELOPE)
_EXEMPT_KINDS = ("name", "org", "id")


async def reclassify_spoofed_metadata(transcript: Transcript, scanner: TextScanner) -> Transcript:
    """Treat private metadata that the owner could have typed as the owner's text, so that its turn is private."""
    parts = list(transcript.parts)
    texts = {index: get_message_text(part.message) for index, part in enumerate(parts) if part.possibly_typed}
    if not texts:
        return transcript
    try:
        scans = await scanner.scan_texts(texts.values(), second_stage=True)
    except DetectorError as error:
        return replace(transcript, forced_label=Label(Level.PRIVATE, error.code))

    forced_label = transcript.forced_label
    earlier_parts = parts[: transcript.turn_start]
    last_reply_index = max((index for index, part in enumerate(earlier_parts) if part.origin == "model"), default=0)
    for index, text in texts.items():
        workspace_spans = transcript.private_lines.find(text) if transcript.private_lines else []
        workspace_label = get_highest_label(*(label for _, _, label in workspace_spans))
        if workspace_label.level is Level.SEALED:
            # As the owner's text, its sealed lines would reach the local model, so only the turn is labelled.
            if index > last_reply_index:
                forced_label = get_highest_label(forced_label, Label(Level.PRIVATE, workspace_label.rule))
        elif not get_highest_label(workspace_label, scans[text].label).public:
            parts[index] = replace(parts[index], origin="owner")
    return replace(transcript, parts=tuple(parts), forced_label=forced_label)


def get_host_metadata_label(request_labels: RequestLabels) -> Label:
    """Return the label that the host's metadata gives a local model's reply.

    The reply can repeat a value from metadata that the next request no longer holds, and then nothing would mask it.
    """
    # On a channel, the metadata quotes recent messages. A value from one of those is tracked as that message's.
    tracked_values = {finding.value for finding in request_labels.transcript.values}
    metadata_values: set[str] = set()
    for analysis in request_labels.analyses:
        findings = (finding for scan in analysis.scans for finding in scan.findings)
        if analysis.part.origin in ("owner", "model", "tool"):
            tracked_values.update(finding.value for finding in findings)
        elif analysis.part.origin == "host_metadata":
            metadata_values.update(finding.value for finding in findings if finding.kind not in _EXEMPT_KINDS)
    return PUBLIC if metadata_values <= tracked_values else _HOST_METADATA
