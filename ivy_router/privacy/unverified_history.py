"""After recovery from label loss, a reply with no record may be a private one. This module withholds such history."""

from collections.abc import Iterator

from ivy_router.privacy.summaries import is_summary
from ivy_router.state.codes import LabelRule
from ivy_router.state.labels import Label, Level, get_highest_label
from ivy_router.state.messages import get_message_text, get_tool_calls
from ivy_router.state.records import LabelRecord, StoredLabel
from ivy_router.state.request_labels import PartAnalysis, RequestLabels

UNVERIFIED = Label(Level.PRIVATE, LabelRule.UNVERIFIED_HISTORY)


def withhold_unverified_history(request_labels: RequestLabels, recovery_id: int, start_key: int | None) -> None:
    """Raise the labels of the exchanges and summaries in `request_labels` that may date from before `recovery_id`.

    `start_key` names the record that a named conversation gets if its first message comes after the recovery. The
    summaries and tool calls of such a conversation need no record of their own, since clients rewrite both.
    """
    start_record = LabelRecord(StoredLabel.PUBLIC, recovery_id)
    is_new = start_key is not None and request_labels.records.get(start_key) == start_record
    indexes = set(_find_unverified_exchanges(request_labels, is_new=is_new))
    if not is_new:
        indexes.update(_find_unverified_summaries(request_labels))
    for index in indexes:
        analysis = request_labels.analyses[index]
        request_labels.labels[index] = get_highest_label(request_labels.labels[index], UNVERIFIED)
        if analysis.prompt_scan and analysis.prompt_scan.summary_span:
            request_labels.spans[index] = [
                *request_labels.spans.get(index, ()),
                (*analysis.prompt_scan.summary_span, UNVERIFIED),
            ]
    if request_labels.transcript.turn_start in indexes:
        request_labels.turn = get_highest_label(request_labels.turn, UNVERIFIED)
    has_history = any(analysis.part.origin in ("model", "summary", "tool") for analysis in request_labels.analyses)
    if start_key is not None and not (is_new or indexes or has_history or request_labels.transcript.background_task):
        request_labels.start_records = {start_key: start_record}


def _find_unverified_exchanges(request_labels: RequestLabels, *, is_new: bool) -> Iterator[int]:
    """Yield the indexes of each exchange that has an unrecorded reply, except those of its recorded replies."""
    for exchange in _split_exchanges(request_labels):
        reply_indexes = {index for index in exchange if request_labels.analyses[index].part.origin == "model"}
        recorded = {
            index for index in reply_indexes if _has_record(request_labels, request_labels.analyses[index], is_new)
        }
        unrecorded_messages = [request_labels.analyses[index].part.message for index in reply_indexes - recorded]
        if any(not (is_new and get_tool_calls(message)) for message in unrecorded_messages):
            yield from (index for index in exchange if index not in recorded)


def _split_exchanges(request_labels: RequestLabels) -> list[list[int]]:
    """Group the indexes of consecutive owner messages with those of the replies and tool results that follow them."""
    exchanges: list[list[int]] = [[]]
    is_answered = False
    for index, analysis in enumerate(request_labels.analyses):
        origin = analysis.part.origin
        if origin in ("owner", "background_task", "model", "tool"):
            is_request = origin in ("owner", "background_task")
            if is_request and is_answered:
                exchanges.append([])
            is_answered = not is_request
            exchanges[-1].append(index)
    return exchanges


def _has_record(request_labels: RequestLabels, analysis: PartAnalysis, is_new: bool) -> bool:
    if analysis.position_key in request_labels.records:
        return True
    if get_tool_calls(analysis.part.message) and not analysis.keys:
        return False
    if request_labels.transcript.session is not None and not is_new:
        # A short reply's key covers its whole conversation, so a later "Done." would verify an earlier one.
        is_short = not any(scan.fingerprints.is_long for scan in analysis.scans[: len(analysis.keys)])
        if is_short:
            return False
    return all(key in request_labels.records for key in analysis.keys)


def _find_unverified_summaries(request_labels: RequestLabels) -> Iterator[int]:
    first_owner = next((analysis for analysis in request_labels.analyses if analysis.part.origin == "owner"), None)
    for index, analysis in enumerate(request_labels.analyses):
        is_summary_part = analysis.part.origin == "summary" or analysis.is_summary
        if analysis is first_owner and index != request_labels.transcript.turn_start:
            is_summary_part = is_summary_part or is_summary(get_message_text(analysis.part.message))
        is_recorded = analysis.keys and all(key in request_labels.records for key in analysis.keys)
        if (is_summary_part and not is_recorded) or (analysis.prompt_scan and analysis.prompt_scan.summary_span):
            yield index
