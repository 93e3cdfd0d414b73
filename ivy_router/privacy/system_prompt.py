"""Labels a system prompt line by line, so that one private line does not withhold the rest from the cloud."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Mapping

from ivy_router.ml.normalization import fold_text
from ivy_router.privacy.summaries import find_summary_span
from ivy_router.state.codes import LabelRule
from ivy_router.state.labels import PUBLIC, Label, Level, get_highest_label
from ivy_router.state.scans import ScanResult, Span, SystemPromptScan

PRIVATE_TITLE = re.compile(
    r"\W*(?:(?:long.term.|user.|my.|relevant.|saved.|core.)?memor(?:y|ies)|memoire|(?:mental )?health"
    r"|medical(?: \w+)?|sante|medications?|family|famille|finances?|money|argent|relationships?|private(?: notes)?"
    r"|prive|vie privee)\W*"
)

PRIVATE_SECTION = Label(Level.PRIVATE, LabelRule.PRIVATE_SECTION)
_HEADING = re.compile(r"(#{1,6})\s")
_PRIVATE_FILE = re.compile(r"(?:user|memory)\.md\b|\bmemory/[\w-]+\.md\b")
_FILE_HEADING = re.compile(r"\.md\W*$")
_FILE_TITLE = re.compile(r"(?:(?:[-=]{2,}|\*\*|\[|contents? of|file:) ?\S+\.md\W*|\S+\.md:\s*)$")
_OPENING_TAG = re.compile(r"<([\w.-]+)([^<>]*)>")
_LIST_ITEM = re.compile(r"(?:[-*+•]|\d+[.)])\s")

_NON_FINAL_WORDS = (
    "a an the of to at in on by for from with and that my his her our is was de du à au chez que et mon ma"
)
_MID_SENTENCE = "|".join(["(?<=,)", *(rf"(?<= {word})" for word in _NON_FINAL_WORDS.split())])
_BLOCK = re.compile(rf"\S[^\r\n]*(?:(?:(?<![.!?:>])\r?\n[ \t]*[a-zà-ÿ]|(?:{_MID_SENTENCE})\r?\n[ \t]*\w)[^\r\n]*)*")


def split_blocks(text: str) -> list[re.Match[str]]:
    """Split `text` into blocks: each is one line, with the continuation lines of a hard wrap."""
    return list(_BLOCK.finditer(text))


def build_prompt_scan(
    blocks: list[re.Match[str]], scans: Mapping[str, ScanResult], keyword_spans: list[Span]
) -> SystemPromptScan:
    """Merge the `scans` of a prompt's `blocks`. `keyword_spans` cover the keywords that wrap across blocks."""
    keyword_labels = _label_overlapping_blocks(blocks, keyword_spans)
    section_flags = flag_private_sections([block[0] for block in blocks])
    flagged_spans: list[Span] = []
    line_spans: dict[int, list[tuple[int, int]]] = {}
    for block, is_in_private_section in zip(blocks, section_flags, strict=True):
        scan = scans[block[0]]
        section_label = PRIVATE_SECTION if is_in_private_section else PUBLIC
        label = get_highest_label(scan.label, keyword_labels.get(block.start(), PUBLIC), section_label)
        if not label.public:
            flagged_spans.append((*block.span(), label))
        for line_hash in scan.fingerprints.line_hashes:
            line_spans.setdefault(line_hash, []).append(block.span())
    return SystemPromptScan(
        flagged_spans=tuple(flagged_spans),
        line_spans=line_spans,
        findings=tuple({finding for scan in scans.values() for finding in scan.findings}),
        sensitive_hashes=frozenset(
            scan.fingerprints.text_hash for scan in scans.values() if scan.was_uncertain or scan.findings
        ),
        is_uncertain=any(scan.is_uncertain for scan in scans.values()),
        summary_span=find_summary_span(blocks[0].string) if blocks else None,
    )


def flag_private_sections(blocks: list[str]) -> list[bool]:
    """Return whether each of `blocks` is private because of the heading, tag or list title that introduces it."""
    titles = [fold_text(block.partition("\n")[0]).strip() for block in blocks]
    flags = zip(_flag_by_heading(titles), _flag_by_tag(titles, blocks), _flag_by_list_title(titles), strict=True)
    return list(map(any, flags))


def _flag_by_heading(titles: list[str]) -> list[bool]:
    flags = []
    private_heading_level = 0
    is_in_private_file = False
    for title in titles:
        heading = _HEADING.match(title)
        starts_file = _FILE_HEADING.search(title) if heading else _FILE_TITLE.match(title)
        if starts_file:
            # A pasted file has headings of its own, so only the next file ends it.
            is_in_private_file = bool(_PRIVATE_FILE.search(title))
            private_heading_level = 0
        elif heading and (not private_heading_level or len(heading[1]) <= private_heading_level):
            private_heading_level = len(heading[1]) if PRIVATE_TITLE.fullmatch(title) else 0
        flags.append(private_heading_level > 0 or is_in_private_file)
    return flags


def _flag_by_tag(titles: list[str], blocks: list[str]) -> list[bool]:
    flags = []
    closing_tag = ""
    for title, block in zip(titles, blocks, strict=True):
        tag = None if closing_tag else _OPENING_TAG.match(title)
        if tag and not tag[0].endswith("/>") and (PRIVATE_TITLE.fullmatch(tag[1]) or _PRIVATE_FILE.search(tag[0])):
            closing_tag = f"</{tag[1]}>"
        flags.append(bool(closing_tag))
        if closing_tag and closing_tag in fold_text(block):
            closing_tag = ""
    return flags


def _flag_by_list_title(titles: list[str]) -> list[bool]:
    flags = []
    is_in_private_list = False
    for title in titles:
        starts_list = title.rstrip("*").endswith(":") and bool(PRIVATE_TITLE.fullmatch(title))
        is_in_private_list = starts_list or (is_in_private_list and bool(_LIST_ITEM.match(title)))
        flags.append(is_in_private_list)
    return flags


def _label_overlapping_blocks(blocks: list[re.Match[str]], spans: list[Span]) -> dict[int, Label]:
    """Return, by block offset, the highest label of the `spans` that overlap the block."""
    labels: dict[int, Label] = {}
    for start, end, label in spans:
        first_index = bisect_right(blocks, start, key=re.Match.end)
        for block in blocks[first_index : bisect_left(blocks, end, key=re.Match.start)]:
            labels[block.start()] = get_highest_label(labels.get(block.start(), PUBLIC), label)
    return labels
