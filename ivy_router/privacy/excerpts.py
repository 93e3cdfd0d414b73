"""Keys that find a message again inside a longer prompt, or after an edit, even if it has no long line."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping

from ivy_router.privacy.fingerprints import Hasher, decode_json_text, split_words
from ivy_router.state.records import LabelRecord, StoredLabel

_PREFIX_LENGTH = 64
_DELIMITER = re.compile(r"""(?<=:)|[\n"“”«»<>\[\]`]|\\n|(?<!\w)['‘]|['’](?!\w)|\s(?=(?i:user|assistant|human|ai):)""")
_MAX_KEYWORDS = 64
_COUNT_MASK = (
    0xFF  # the low bits of an edit record's source digest hold the keyword count; the others identify the message
)


def compute_excerpt_key(text: str, hasher: Hasher) -> int:
    """Return the key of the start of `text`, ignoring case, spacing and punctuation."""
    return hasher.compute_key("excerpt", " ".join(split_words(text[: 16 * _PREFIX_LENGTH]))[:_PREFIX_LENGTH])


def find_excerpt_keys(text: str, hasher: Hasher) -> frozenset[int]:
    """Return the excerpt key of each message that `text` could embed between line breaks, colons, quotes or tags."""
    segments = [
        (" ".join(words), segment.endswith(":"))
        for segment in _DELIMITER.split(decode_json_text(text))
        if (words := split_words(segment))
    ]
    excerpts = set()
    for start in range(len(segments)):
        excerpt = ""
        for segment, is_heading in segments[start : start + _PREFIX_LENGTH]:
            excerpt = f"{excerpt} {segment}".lstrip()[:_PREFIX_LENGTH]
            is_complete = len(excerpt) == _PREFIX_LENGTH
            if is_complete or not is_heading or " " in excerpt:  # "Translate:" does not embed the message "Translate"
                excerpts.add(excerpt)
            if is_complete:
                break
    return frozenset(hasher.compute_key("excerpt", excerpt) for excerpt in excerpts)


def compute_edit_keys(keywords: Iterable[str], position_key: int, hasher: Hasher) -> frozenset[int]:
    """Return one key for each keyword of a message. `position_key` is the same for a message and for its edits."""
    return frozenset(hasher.compute_key("edit", position_key, keyword) for keyword in keywords)


def build_edit_records(
    edit_keys: frozenset[int], message_key: int, stored_label: StoredLabel
) -> dict[int, LabelRecord]:
    """Return the records by which `find_edit_label` recognises an edit of the message `message_key`."""
    sample = sorted(edit_keys)[:_MAX_KEYWORDS]
    return dict.fromkeys(sample, LabelRecord(stored_label, message_key & ~_COUNT_MASK | len(sample)))


def find_edit_label(edit_keys: frozenset[int], records: Mapping[int, LabelRecord]) -> StoredLabel | None:
    """Return the label of a recorded message that shares most of its keywords with `edit_keys`, or None."""
    min_matches = max(2, min(len(edit_keys), _MAX_KEYWORDS) // 4)
    match_counts = Counter(records[key] for key in edit_keys if key in records)
    stored_labels = (
        record.label
        for record, match_count in match_counts.items()
        if record.source_digest and match_count >= min_matches and 2 * match_count > record.source_digest & _COUNT_MASK
    )
    return max(stored_labels, default=None)
