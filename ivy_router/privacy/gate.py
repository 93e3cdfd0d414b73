"""The gate. It checks the final payload itself, whatever built it, and has no side effects."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import orjson

from ivy_router.privacy.detectors.spellings import find_known_names
from ivy_router.privacy.masking import Masker
from ivy_router.privacy.scanner import TextScanner
from ivy_router.privacy.spans import replace_spans
from ivy_router.privacy.terms import has_shared_distinctive_term
from ivy_router.state.channels import Channel, Denied
from ivy_router.state.clearance import SEAL, Cleared
from ivy_router.state.codes import ErrorCode, LabelRule
from ivy_router.state.labels import Finding, Level
from ivy_router.state.masks import MaskTable
from ivy_router.state.messages import Json, get_message_text
from ivy_router.state.records import StoredLabel
from ivy_router.state.request_labels import RequestLabels, get_message_texts
from ivy_router.state.scans import ScanResult

_HOST_TOOL_CHANNEL = Channel("host:outside_tool", "cloud", Level.PUBLIC)
_SCHEMA_FIELDS = ("tools", "response_format", "output_config", "thinking")
_IDENTIFIER_FIELDS = frozenset("role type id tool_call_id tool_use_id name tool_choice reasoning_effort".split())
_IDENTIFIER = re.compile(r"[\w.:-]+", re.ASCII)
# An allow-list of the providers' wire formats, so that a new kind of part is denied until it is added here.
_READABLE_PART_TYPES = frozenset({"text", "tool_use", "tool_result", "thinking", "redacted_thinking"})


class Gate:
    """Issues `Cleared` for the declared `channels`."""

    def __init__(self, scanner: TextScanner, channels: Iterable[Channel]) -> None:
        self._scanner = scanner
        self.channels: Mapping[str, Channel] = {channel.name: channel for channel in channels}

    async def clear(
        self,
        payload: Json,
        channel_name: str,
        request_labels: RequestLabels,
        /,
        *,
        writer_private_texts: Sequence[str] = (),
        image: bytes | None = None,
        issued: frozenset[str] = frozenset(),
    ) -> Cleared | Denied:
        """Mask `payload` and clear it for one channel, or deny it. Any exception is a denial.

        If a model wrote the payload, `writer_private_texts` is the private text that it saw. `issued` holds the
        signatures that this channel's own model sent, and requires back unchanged.
        """
        channel = self.channels.get(channel_name)
        if channel is None or (image is not None and not channel.accepts_image):
            return Denied(ErrorCode.UNDECLARED_CHANNEL)
        if request_labels.turn.level > channel.max_level:
            return Denied(request_labels.turn.rule)
        try:
            if channel.max_level is Level.SEALED:
                return Cleared(SEAL, channel, orjson.dumps(payload), MaskTable(), image)
            return await self._check_payload(payload, channel, request_labels, writer_private_texts, image, issued)
        except Exception:
            return Denied(ErrorCode.DETECTOR_FAILED)

    async def check_host_tool_call(
        self, arguments: Json, request_labels: RequestLabels, writer_private_texts: Sequence[str], /
    ) -> Denied | None:
        """Check a call to a host's search or fetch tool. The host masks nothing, so a finding is a denial."""
        verdict = await Gate(self._scanner, [_HOST_TOOL_CHANNEL]).clear(
            arguments, _HOST_TOOL_CHANNEL.name, request_labels, writer_private_texts=writer_private_texts
        )
        if isinstance(verdict, Denied):
            return verdict
        return Denied(ErrorCode.MASKED_VALUE) if verdict.masks.entries else None

    async def _check_payload(
        self,
        payload: Json,
        channel: Channel,
        request_labels: RequestLabels,
        writer_private_texts: Sequence[str],
        image: bytes | None,
        issued_signatures: frozenset[str],
    ) -> Cleared | Denied:
        is_external = channel.max_level is Level.PUBLIC
        if request_labels.error_code and (is_external or not request_labels.analyses):
            return Denied(request_labels.error_code)
        if is_external and not request_labels.second_stage:
            return Denied(ErrorCode.UNCHECKED)
        if is_external and _has_unreadable_part(payload):
            return Denied(LabelRule.UNREADABLE)

        # The configured model id is the only field that is exempt from scanning and masking.
        model_field = {"model": channel.model} if payload.get("model") == channel.model else {}
        fields = {name: value for name, value in payload.items() if name not in model_field}
        strings = _PayloadStrings()
        strings.collect({name: value for name, value in fields.items() if name not in _SCHEMA_FIELDS})
        schemas = [serialize_schema(fields[name]) for name in _SCHEMA_FIELDS if name in fields]
        non_prose = [*schemas, *(strings.identifiers - issued_signatures)]
        scans = await self._scanner.scan_texts(non_prose, second_stage=False, prose=False)
        scans |= await self._scanner.scan_texts(strings.prose - issued_signatures, second_stage=is_external)
        if denial := _find_denial(scans, channel.max_level, request_labels):
            return denial
        if not is_external:
            return Cleared(SEAL, channel, orjson.dumps(payload), MaskTable(), image)

        if writer_private_texts:
            generated_texts = (strings.prose | strings.identifiers) - fields.keys() - issued_signatures
            if await self._has_private_term(generated_texts, writer_private_texts, request_labels):
                return Denied(ErrorCode.SHARED_TERM)
        masker = Masker(self._collect_findings(scans, request_labels), self._scanner.hasher)
        return Cleared(SEAL, channel, orjson.dumps(model_field | masker.mask(fields)), masker.table, image)

    async def _has_private_term(
        self, texts: set[str], private_texts: Sequence[str], request_labels: RequestLabels
    ) -> bool:
        public_texts = _collect_public_texts(request_labels)
        return await self._scanner.run_detectors(
            [*private_texts, *public_texts],
            lambda detectors: has_shared_distinctive_term(texts, private_texts, public_texts, detectors.is_common_word),
        )

    def _collect_findings(self, scans: Mapping[str, ScanResult], request_labels: RequestLabels) -> set[Finding]:
        """Return the values to mask, including those that were found only in a withheld part."""
        findings = request_labels.findings.union(*(scan.findings for scan in scans.values()))
        if names := request_labels.transcript.names:
            findings.update(find_known_names("\n".join(scans), names))
        detectors = self._scanner.detectors
        allowed_values = detectors.allowed if detectors else frozenset()
        return {finding for finding in findings if finding.value not in allowed_values}


def serialize_schema(schema: Any) -> str:
    """Return `schema` as the JSON text that the detectors scan."""
    return orjson.dumps(schema).decode()


@dataclass(slots=True)
class _PayloadStrings:
    """Every string of a payload. A key, role or id of one word is an identifier, which has no topic."""

    prose: set[str] = field(default_factory=set)
    identifiers: set[str] = field(default_factory=set)

    def collect(self, value: Any, *, may_be_identifier: bool = False) -> None:
        if isinstance(value, str):
            if may_be_identifier and _IDENTIFIER.fullmatch(value):
                self.identifiers.add(value)
            else:
                self.prose.add(value)
        elif isinstance(value, list):
            for item in value:
                self.collect(item)
        elif isinstance(value, dict):
            for key, item in value.items():
                if key not in self.identifiers:
                    self.collect(key, may_be_identifier=True)
                if key == "input" and isinstance(item, dict):
                    # Tool arguments given as an object are scanned as one text, as they are when given as a string.
                    self.collect(serialize_schema(item))
                else:
                    self.collect(item, may_be_identifier=key in _IDENTIFIER_FIELDS)


def _has_unreadable_part(payload: Json) -> bool:
    for message in payload.get("messages", ()):
        content = message.get("content")
        parts = content if isinstance(content, list) else ()
        if message.get("images") or any(part.get("type") not in _READABLE_PART_TYPES for part in parts):
            return True
    return False


def _find_denial(scans: Mapping[str, ScanResult], max_level: Level, request_labels: RequestLabels) -> Denied | None:
    """Deny the first text that exceeds `max_level` by its content, by a stored record or by a workspace line."""
    min_denied_label = StoredLabel.STICKY if max_level is Level.PUBLIC else StoredLabel.SEALED
    denied_keys = {key for key, record in request_labels.records.items() if record.label >= min_denied_label}
    private_lines = request_labels.transcript.private_lines
    for text, scan in scans.items():
        text_hash = scan.fingerprints.text_hash
        if text_hash in request_labels.cloud_authored_keys:
            continue
        if scan.label.level > max_level:
            return Denied(scan.label.rule)
        is_recorded = text_hash in denied_keys or not denied_keys.isdisjoint(scan.fingerprints.line_hashes)
        if is_recorded and text_hash not in request_labels.public_context_keys:
            return Denied(LabelRule.RECORDED)
        for _, _, label in private_lines.find(text) if private_lines else ():
            if label.level > max_level:
                return Denied(label.rule)
    return None


def _collect_public_texts(request_labels: RequestLabels) -> list[str]:
    texts = []
    for index, (part, label) in enumerate(zip(request_labels.transcript.parts, request_labels.labels, strict=True)):
        if part.origin == "system":
            texts.append(replace_spans(get_message_text(part.message), request_labels.spans.get(index, []), ""))
        elif label.public and part.origin != "host_metadata":
            texts += get_message_texts(part.message)
    return texts
