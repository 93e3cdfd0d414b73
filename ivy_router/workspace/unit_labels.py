"""Label units with the detectors that the gate uses, so that the gate clears the units selected for the cloud."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from itertools import groupby

from ivy_router.privacy.scanner import TextScanner
from ivy_router.state.codes import ErrorCode, LabelRule
from ivy_router.state.errors import DetectorError
from ivy_router.state.labels import PUBLIC, Label, Level, get_highest_label
from ivy_router.state.scans import ScanResult
from ivy_router.workspace.units import Line, Unit

# Returns whether the gate denies a text for a reason other than the label of its scan.
type TextCheck = Callable[[str, ScanResult], bool]

_UNSCANNED_LABEL = Label(Level.PRIVATE, ErrorCode.DETECTOR_FAILED)
# A mask can be restored only while its value is in the request, and the next turn selects other units.
_MASKABLE_VALUE_LABEL = Label(Level.PRIVATE, LabelRule.WORKSPACE_HOLDS_VALUE)


async def label_units(units: Iterable[Unit], scanner: TextScanner) -> None:
    """Fill in `scanned_units` once for each of `units`. If a detector fails, a later call retries."""
    unscanned_units = [unit for unit in units if not unit.scanned_units]
    if not unscanned_units:
        return
    public_units = [unit for unit in unscanned_units if any(line.label.public for line in unit.lines)]
    lines = (line for unit in public_units for line in (*unit.lines[0].headings, *unit.lines))
    try:
        line_scans = await scanner.scan_texts((line.text for line in lines if line.label.public), second_stage=True)
        # A secret such as a private key can span lines, so only a scan of the full unit finds it.
        unit_scans = await scanner.scan_texts((unit.text for unit in public_units), second_stage=False, prose=False)
    except DetectorError:
        return
    for unit in unscanned_units:
        if unit.label.public:
            unit.scanned_units[:] = _split_public_unit(unit, line_scans, unit_scans[unit.text])
        else:
            unit.scanned_units[:] = [unit]


def split_by_label(unit: Unit) -> list[Unit]:
    """Return `unit` split by level. Until `label_units` has scanned it, all of it is at least private."""
    if unit.scanned_units:
        return unit.scanned_units
    return [replace(unit, lines=tuple(_raise_label(line, _UNSCANNED_LABEL) for line in unit.lines))]


async def passes_gate_checks(text: str, scanner: TextScanner, is_denied: TextCheck) -> bool:
    """Return whether the gate would clear `text` for the cloud. Raises `DetectorError` if a detector fails."""
    (scan,) = (await scanner.scan_texts([text], second_stage=True)).values()
    return scan.label.public and not is_denied(text, scan)


async def filter_private_lines(text: str, scanner: TextScanner, is_denied: TextCheck) -> str:
    """Return `text` without the lines that the gate would deny, found by bisection.

    Lines that pass separately can fail together. Raises `DetectorError` if a detector fails.
    """
    if await passes_gate_checks(text, scanner, is_denied):
        return text
    lines = text.split("\n")
    if len(lines) <= 2:
        passing_lines = [line for line in lines if await passes_gate_checks(line, scanner, is_denied)]
        return passing_lines[0] if len(passing_lines) == 1 else ""
    middle = len(lines) // 2
    halves = ["\n".join(lines[:middle]), "\n".join(lines[middle:])]
    filtered_halves = [await filter_private_lines(half, scanner, is_denied) for half in halves]
    if filtered_halves == halves:  # The cause spans the boundary, so drop the line on each side of it.
        filtered_halves = ["\n".join(lines[: middle - 1]), "\n".join(lines[middle + 1 :])]
    return await filter_private_lines("\n".join(filter(None, filtered_halves)), scanner, is_denied)


def _raise_label(line: Line, *labels: Label) -> Line:
    return replace(line, label=get_highest_label(line.label, *labels))


def _split_public_unit(unit: Unit, line_scans: Mapping[str, ScanResult], unit_scan: ScanResult) -> list[Unit]:
    first_line = unit.lines[0]
    headings = (*first_line.headings, first_line) if first_line.depth else first_line.headings
    heading_label = get_highest_label(*(line_scans[heading.text].label for heading in headings if heading.label.public))
    value_lines = (value_line.strip() for finding in unit_scan.findings for value_line in finding.value.splitlines())
    values = [value_line for value_line in value_lines if value_line]

    lines = []
    for line in unit.lines:
        scan = line_scans[line.text]
        has_value = bool(scan.findings) or any(value in line.text for value in values)
        value_label = _MASKABLE_VALUE_LABEL if has_value and unit.scope != "core" else PUBLIC
        lines.append(_raise_label(line, heading_label, scan.label, value_label))

    title = unit.title
    if title and title.label.public:
        value_label = _MASKABLE_VALUE_LABEL if line_scans[title.text].findings else PUBLIC
        title = _raise_label(title, heading_label, value_label)
    groups = groupby(lines, key=lambda line: line.label.level)
    return [replace(unit, lines=tuple(group), title=title) for _, group in groups]
