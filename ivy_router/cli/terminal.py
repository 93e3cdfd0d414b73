"""Reads and writes text on a terminal or a pipe."""

import json
import re
import select
import sys
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from ivy_router.state.errors import BadRequestError

if TYPE_CHECKING:
    from ivy_router.config.schema import Config
    from ivy_router.state.reply import Answerer

# Terminal control characters and bidirectional overrides. The pattern matches single characters, so an escape sequence
# that is split across two chunks is still neutralized.
_CONTROL_CHARACTER = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
# Python represents the undecodable bytes of a command-line argument as surrogates.
_SURROGATE = re.compile("[\ud800-\udfff]")
_BYTES_PER_MEGABYTE = 2**20
_STDIN_TIMEOUT_SECONDS = 0.2


def escape_control_characters(text: str) -> str:
    """Remove carriage returns, and replace other control characters with JSON escapes so that JSON stays valid."""
    return _CONTROL_CHARACTER.sub(lambda match: f"\\u{ord(match[0]):04x}", text.replace("\r", ""))


def print_untrusted(text: str = "", *, end: str = "\n", err: bool = False) -> None:
    """Print `text` with control characters escaped on a terminal, and unchanged on a pipe."""
    stream = sys.stderr if err else sys.stdout
    if stream.isatty():
        text = escape_control_characters(text)
    click.echo(text + end, nl=False, err=err, color=True)


def print_json(value: object) -> None:
    """Print `value` as indented JSON."""
    print_untrusted(json.dumps(value, indent=2, ensure_ascii=False))


def print_answerer(answerer: Answerer, config: Config) -> None:
    """Print the model, route and routing reason of a reply to standard error."""
    print_untrusted(f"[{describe_model(answerer.model, config)}, route {answerer.route}: {answerer.reason}]", err=True)


def describe_model(name: str, config: Config) -> str:
    """Return the model `name` with its location."""
    model = config.models_by_name.get(name)
    if model is None:  # A refusal comes from the router, not from a configured model.
        return name
    location = "local, only a starter model" if model.provider == "embedded" else model.location
    return f"{name} ({location})"


def read_stdin(max_megabytes: int) -> str:
    """Return all of standard input. Raise `BadRequestError` if it exceeds `max_megabytes` or is not UTF-8."""
    max_bytes = max_megabytes * _BYTES_PER_MEGABYTE
    data = sys.stdin.buffer.read(max_bytes + 1)
    if len(data) > max_bytes:
        raise BadRequestError(f"Standard input is over {max_megabytes} MB.")
    return _decode_stdin(data)


def read_line(prompt: str) -> str | None:
    """Return the next stripped line of standard input, or None at its end. Only a terminal shows `prompt`.

    Raise `BadRequestError` if the line cannot be decoded.
    """
    if not sys.stdin.isatty():
        data = sys.stdin.buffer.readline()
        return _decode_stdin(data).strip() if data else None
    try:
        return input(prompt).strip()
    except EOFError:
        print_untrusted()  # Ctrl-D leaves the cursor after the prompt.
        return None
    except UnicodeDecodeError as error:
        raise BadRequestError(f"The line is not valid {error.encoding} text.") from None


def read_message(arguments: tuple[str, ...], config: Config) -> str:
    """Return the command-line `arguments`, followed by any piped input. The argument `-` waits for standard input."""
    argument_text = " ".join(argument for argument in arguments if argument != "-")
    parts = [argument_text]
    if _should_read_stdin(arguments):
        parts.append(read_stdin(config.server.max_body_mb).strip("\n"))
    message = "\n\n".join(part for part in parts if part.strip())
    if not message:
        raise click.UsageError("Give a message, or pipe one in.")
    if _SURROGATE.search(argument_text):
        raise BadRequestError("The message is not UTF-8 text.")
    return message


def _decode_stdin(data: bytes) -> str:
    try:
        return data.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError:
        raise BadRequestError("Standard input is not UTF-8 text. Save it as UTF-8.") from None


def _should_read_stdin(arguments: tuple[str, ...]) -> bool:
    if "-" in arguments:
        return True
    if sys.stdin is None or sys.stdin.isatty():
        return False
    # A parent process can pass a pipe that it never writes to, so a message in `arguments` waits only briefly.
    return not arguments or _wait_for_stdin()


def _wait_for_stdin() -> bool:
    """Return whether standard input becomes readable within `_STDIN_TIMEOUT_SECONDS`."""
    with suppress(OSError):
        readable, _, _ = select.select([sys.stdin], [], [], _STDIN_TIMEOUT_SECONDS)
        if readable:
            return True
        print_untrusted("Standard input has no data yet, so it is ignored. Add `-` to wait for it.", err=True)
    return False
