"""Runs the detectors off the event loop, once for each text, and turns any failure into `DetectorError`."""

import asyncio
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, Protocol, get_args

from ahocorasick_rs import AhoCorasick, MatchKind
from cachetools import LRUCache

from ivy_router.privacy.fingerprints import Hasher, compute_digest, compute_fingerprints, decode_json_text
from ivy_router.privacy.spans import replace_spans
from ivy_router.privacy.system_prompt import build_prompt_scan, split_blocks
from ivy_router.state.errors import DetectorError
from ivy_router.state.labels import PUBLIC, Finding, Label, Level, MaskKind, TopicVerdict, get_highest_label
from ivy_router.state.messages import iter_strings, parse_nested_json
from ivy_router.state.scans import UNCERTAIN_VERDICTS, ScanResult, Span, SystemPromptScan

_CACHE_SIZE_BYTES = 12 * 2**20
_THREAD_COUNT = 4
_CHARACTERS_PER_EXTRA_TIMEOUT = 2**20
_MAX_VERIFIED_FINDINGS = 100  # Verifying a finding searches the whole text.
_TOPIC_VERDICTS = get_args(TopicVerdict)
_MASK_KINDS = get_args(MaskKind)
_MEANINGFUL_KINDS = ("name", "org", "address")
_FILE_CONTENT_KEYS = frozenset({"content", "oldText", "newText", "old_string", "new_string"})


class ValueDetector(Protocol):
    """Finds values to mask."""

    def find(self, text: str) -> list[Finding]:
        """Return the values in `text`, each exactly as `text` spells it."""


class LabelDetector(Protocol):
    """Labels a text by rules."""

    def label_text(self, text: str, /) -> Label:
        """Return the label of `text`."""


class KeywordDetector(LabelDetector, Protocol):
    """Labels a text by its wording, and locates the configured keywords."""

    def label_keywords(self, text: str) -> Label:
        """Return the label that the configured keywords alone give `text`."""

    def find_keyword_spans(self, text: str) -> list[Span]:
        """Return the span of each configured keyword in `text`."""


class TopicClassifier(Protocol):
    """Decides whether prose discloses something private."""

    def classify_texts(self, texts: Sequence[str], *, second_stage: bool) -> list[TopicVerdict]:
        """Return one verdict for each of `texts`. With `second_stage`, none is uncertain."""


@dataclass(frozen=True, slots=True)
class Detectors:
    """The detectors for one version of the privacy config."""

    secrets: ValueDetector
    identifiers: ValueDetector
    markers: KeywordDetector
    paths: LabelDetector
    topics: TopicClassifier
    is_common_word: Callable[[str], bool]
    allowed: frozenset[str] = frozenset()  # The values that the owner exempted from masking.


class TextScanner:
    """Scans texts and caches the results. Until `detectors` is set, every scan fails, so nothing is cleared."""

    def __init__(self, hasher: Hasher, timeout_seconds: float) -> None:
        self.hasher = hasher
        self.detectors: Detectors | None = None
        self._timeout_seconds = timeout_seconds
        self._cache: LRUCache[tuple[str, bytes], Any] = LRUCache(_CACHE_SIZE_BYTES, getsizeof=_estimate_size_bytes)
        self._executor = ThreadPoolExecutor(_THREAD_COUNT, thread_name_prefix="detectors")
        self._overdue_futures: set[Future[Any]] = set()

    async def scan_texts(
        self, texts: Iterable[str], *, second_stage: bool, prose: bool = True
    ) -> dict[str, ScanResult]:
        """Return the result for each of `texts`.

        `second_stage` resolves every uncertain topic, and is required before text is sent to the cloud. Texts that
        are not `prose`, such as schemas, get every check except the topic detector.
        """
        cache_keys = _compute_cache_keys("prose" if prose else "schema", texts)
        scans: dict[str, ScanResult] = await self._get_or_compute(
            cache_keys, lambda detectors, new_texts: _run_first_stage(detectors, self.hasher, new_texts, prose=prose)
        )
        if second_stage and (uncertain := {text: scan for text, scan in scans.items() if scan.is_uncertain}):
            resolved = await self.run_detectors(uncertain, lambda detectors: _run_second_stage(detectors, uncertain))
            for text, scan in zip(uncertain, resolved, strict=True):
                scans[text] = self._cache[cache_keys[text]] = scan
        return scans

    async def scan_system_prompt(self, prompt: str, *, second_stage: bool) -> SystemPromptScan:
        """Scan `prompt` line by line."""
        cache_key = ("system_prompt", compute_digest(prompt.encode()))
        prompt_scan: SystemPromptScan | None = self._cache.get(cache_key)
        if prompt_scan is None or (second_stage and prompt_scan.is_uncertain):
            blocks = split_blocks(prompt)
            scans = await self.scan_texts((block[0] for block in blocks), second_stage=second_stage)
            keyword_spans = await self.run_detectors(
                [prompt], lambda detectors: detectors.markers.find_keyword_spans(prompt)
            )
            prompt_scan = self._cache[cache_key] = build_prompt_scan(blocks, scans, keyword_spans)
        return prompt_scan

    async def label_paths(self, call_arguments: Iterable[str]) -> dict[str, Label]:
        """Return, for each of `call_arguments`, the label of the most private path that it names."""
        return await self._get_or_compute(
            _compute_cache_keys("paths", call_arguments),
            lambda detectors, new_texts: [_label_argument_paths(detectors, text) for text in new_texts],
        )

    async def run_detectors[T](self, texts: Collection[str], task: Callable[[Detectors], T]) -> T:
        """Run `task` on a worker thread, with a timeout that grows with the length of `texts`."""
        if self.detectors is None:
            raise DetectorError("the detectors are not loaded")
        if len(self._overdue_futures) >= _THREAD_COUNT:
            raise DetectorError(f"all {_THREAD_COUNT} detector threads have exceeded their timeout")
        timeout_seconds = self._timeout_seconds * (1 + sum(map(len, texts)) / _CHARACTERS_PER_EXTRA_TIMEOUT)
        future = self._executor.submit(task, self.detectors)
        try:
            async with asyncio.timeout(timeout_seconds):
                return await asyncio.wrap_future(future)
        except Exception as error:
            if not future.done():
                self._overdue_futures.add(future)
                future.add_done_callback(self._overdue_futures.discard)
            # The exception's message can quote the scanned text.
            raise DetectorError(f"a detector failed ({type(error).__name__})") from None

    def close(self) -> None:
        """Stop the worker threads, without waiting for them."""
        self._executor.shutdown(wait=False, cancel_futures=True)

    async def _get_or_compute[T](
        self, cache_keys: dict[str, tuple[str, bytes]], compute: Callable[[Detectors, list[str]], list[T]]
    ) -> dict[str, T]:
        """Return the result for each text in `cache_keys`, computing all those that are not cached in one batch."""
        results: dict[str, T] = {text: result for text, key in cache_keys.items() if (result := self._cache.get(key))}
        if new_texts := [text for text in cache_keys if text not in results]:
            new_results = await self.run_detectors(new_texts, lambda detectors: compute(detectors, new_texts))
            for text, new_result in zip(new_texts, new_results, strict=True):
                results[text] = self._cache[cache_keys[text]] = new_result
        return results


def replace_opaque_values(text: str, findings: Iterable[Finding]) -> str:
    """Return `text` as the topic detector reads it. A key or a number is masked anyway, and would only add noise."""
    values = [finding.value for finding in findings if finding.kind not in _MEANINGFUL_KINDS]
    if not values:
        return text
    matches = AhoCorasick(values, matchkind=MatchKind.LeftmostLongest).find_matches_as_indexes(text)
    return replace_spans(text, [(start, end, PUBLIC) for _, start, end in matches], "X")


def _compute_cache_keys(namespace: str, texts: Iterable[str]) -> dict[str, tuple[str, bytes]]:
    return {text: (namespace, compute_digest(text.encode())) for text in texts}


def _estimate_size_bytes(entry: ScanResult | SystemPromptScan | Label) -> int:
    """Estimate the memory of a cache entry. The result is capped, so that even a huge text fits in the cache."""
    if isinstance(entry, Label):
        return 300
    if isinstance(entry, SystemPromptScan):
        line_bytes = 300 * len(entry.line_spans)
    else:
        line_bytes = 100 * len(entry.fingerprints.line_hashes)
    return min(800 + line_bytes + 200 * len(entry.findings), _CACHE_SIZE_BYTES // 4)


def _run_first_stage(detectors: Detectors, hasher: Hasher, texts: Sequence[str], *, prose: bool) -> list[ScanResult]:
    decoded_texts = [decode_json_text(text) for text in texts]
    all_findings = [_find_values(detectors, *forms) for forms in zip(texts, decoded_texts, strict=True)]
    topics: list[TopicVerdict] = ["public"] * len(texts)
    if prose:
        topics = _classify_topics(detectors, decoded_texts, all_findings, second_stage=False)
    return [
        ScanResult(
            fingerprints=compute_fingerprints(text, hasher),
            marker=_label_markers(detectors, text, decoded_text),
            topic=topic,
            was_uncertain=topic in UNCERTAIN_VERDICTS,
            findings=findings,
        )
        for text, decoded_text, topic, findings in zip(texts, decoded_texts, topics, all_findings, strict=True)
    ]


def _run_second_stage(detectors: Detectors, scans: dict[str, ScanResult]) -> list[ScanResult]:
    decoded_texts = [decode_json_text(text) for text in scans]
    all_findings = [scan.findings for scan in scans.values()]
    topics = _classify_topics(detectors, decoded_texts, all_findings, second_stage=True)
    return [replace(scan, topic=topic) for scan, topic in zip(scans.values(), topics, strict=True)]


def _label_markers(detectors: Detectors, text: str, decoded_text: str) -> Label:
    label = _validate_label(detectors.markers.label_text(decoded_text))
    if decoded_text is text:
        return label
    # Decoded JSON holds only the strings, without numbers or the values of repeated keys.
    return get_highest_label(label, _validate_label(detectors.markers.label_keywords(text)))


def _classify_topics(
    detectors: Detectors, texts: Sequence[str], all_findings: Sequence[Iterable[Finding]], *, second_stage: bool
) -> list[TopicVerdict]:
    inputs = list(map(replace_opaque_values, texts, all_findings, strict=True))
    verdicts = detectors.topics.classify_texts(inputs, second_stage=second_stage)
    valid_verdicts = ("public", "private") if second_stage else _TOPIC_VERDICTS
    if not isinstance(verdicts, list) or not all(verdict in valid_verdicts for verdict in verdicts):
        raise DetectorError("the topic detector returned an invalid verdict")
    return verdicts


def _find_values(detectors: Detectors, text: str, decoded_text: str) -> tuple[Finding, ...]:
    # Raw JSON keeps a value next to its name. In decoded JSON, no escape sequence can hide a value.
    forms = [text] if decoded_text is text else [text, decoded_text]
    all_findings: set[Finding] = set()
    for form in forms:
        for detector in (detectors.secrets, detectors.identifiers):
            findings = detector.find(form)
            if not isinstance(findings, list) or not all(map(_is_valid_finding, findings)):
                raise DetectorError("a value detector returned an invalid finding")
            unverified = set(findings) - all_findings if len(findings) < _MAX_VERIFIED_FINDINGS else set()
            if any(finding.value not in form for finding in unverified):
                raise DetectorError("a value detector returned a value that is not in the text")
            all_findings.update(findings)
    return tuple(finding for finding in all_findings if finding.value not in detectors.allowed)


def _is_valid_finding(finding: object) -> bool:
    return isinstance(finding, Finding) and finding.kind in _MASK_KINDS and bool(finding.value)


def _validate_label(label: object) -> Label:
    if isinstance(label, Label) and isinstance(label.level, Level):
        return label
    raise DetectorError("a label detector returned an invalid label")


def _label_argument_paths(detectors: Detectors, arguments: str) -> Label:
    parsed = parse_nested_json(arguments)
    if parsed is None:
        return _validate_label(detectors.paths.label_text(arguments))
    # The text that a file writer is given is content, even if it mentions a private file.
    values = iter_strings(_drop_file_content(parsed))
    return get_highest_label(*(_label_argument_paths(detectors, value) for value in values))


def _drop_file_content(value: Any) -> Any:
    """Return the values of the JSON `value` as nested lists, without object keys and without file content."""
    if isinstance(value, dict):
        return [_drop_file_content(item) for key, item in value.items() if key not in _FILE_CONTENT_KEYS]
    if isinstance(value, list):
        return [_drop_file_content(item) for item in value]
    return value
