"""Removes code, logs and quotations from a message, so that the grammar reads only the owner's prose."""

import re

CODE_PLACEHOLDER = " variable "  # a word of class TERM

_FENCED_BLOCK = re.compile(r"```.*?```|~~~.*?~~~", re.DOTALL)
_IDENTIFIER = re.compile(r"`[^`\s]{1,80}`|(?<!\S)(?:https?://|~?/(?=\w{1,40}/))[^\s,;)]*")
# A match ends at the first sentence boundary, because prose may follow pasted text on the same line.
_CODE_LINE = re.compile(
    r"""^[ \t]{0,40}+(?=[/$>\[{"\dpl])(?:
        // | /\* | \$[ ][a-z] | >>>[ ]                                                # a comment or a prompt
      | (?:\[?\d[\d:.,/TZ+\]\[ -]{6,40}|\[)(?:TRACE|DEBUG|INFO|WARN|ERROR|FATAL)\b    # a log record
      | \[?\d[\d:.,/TZ+\]\[ -]{6,40}WARNING\b
      | [{\[]?"[\w.-]{1,40}"[ ]?:                                                     # a JSON member
      | private:(?=[ \t]*\r?\n[^\n]{0,200}[;{])                                       # a C++ access specifier
    )(?:[^\n.?!]|[.?!](?![ ]))*+""",
    re.MULTILINE | re.VERBOSE,
)
_QUOTATION = re.compile(
    r"""^[ \t]{0,8}>.*
      | "[^"]{1,400}" | “[^“”]{1,400}” | «[^«»]{1,400}» | `[^`\n]{1,400}`
      | (?<!\w)['‘](?:[^'‘’\n]|(?<=\w)['’](?=\w)){1,400}+['’]""",
    re.MULTILINE | re.VERBOSE,
)


def remove_code(text: str) -> str:
    """Return `text` without fenced blocks, code lines, log records, URLs, paths and inline identifiers."""
    text = _FENCED_BLOCK.sub("\n\n", text)
    text = _CODE_LINE.sub("", text)
    return _IDENTIFIER.sub(CODE_PLACEHOLDER, text)


def remove_quotations(text: str) -> str:
    """Return `text` with a placeholder for each block quotation, quoted span and inline code span."""
    return _QUOTATION.sub(CODE_PLACEHOLDER, text)
