"""The commands that route a message: `ask`, `chat` and `explain`."""

import json
import secrets
import shlex
import sys
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from ivy_router.cli.common import SHUTDOWN_TIMEOUT_SECONDS, open_router, resolve_config, schedule_forced_exit
from ivy_router.cli.terminal import print_answerer, print_json, print_untrusted, read_line, read_message, read_stdin
from ivy_router.state.errors import RouterError

if TYPE_CHECKING:
    from ivy_router.api.router import Piece, Router
    from ivy_router.config.schema import Config
    from ivy_router.state.messages import Json
    from ivy_router.state.reply import Reply

_CHAT_HELP = "Ctrl-C cancels a reply, /new starts a new conversation, and Ctrl-D or /exit quits."
_CHAT_PROMPT = "> "
_SESSION_ID_SIZE_BYTES = 16

_model_option = click.option(
    "--model",
    "-m",
    default="auto",
    metavar="NAME",
    help="auto, local, cloud or a configured name. local never uses the cloud; for the others, the gate still applies.",
)


@click.command()
@click.argument("message", nargs=-1)
@_model_option
@click.option("--json", "as_json", is_flag=True, help="Print the reply, its model and the usage as one JSON object.")
@click.pass_obj
def ask(config_path: Path | None, message: tuple[str, ...], model: str, as_json: bool) -> None:
    """Answer one message.

    The reply goes to standard output, and the model that wrote it to standard error. Piped text is appended to
    MESSAGE; add `-` to wait for a slow pipe. Without a config, Ollama answers, or else the built-in starter model.
    """
    config = resolve_config(config_path)
    _warn_if_no_cloud_model(model, config)
    with open_router(config) as router:
        text = read_message(message, config)
        if as_json:
            reply = router.ask(text, model=model)
            print_json(_convert_reply_to_json(reply))
        else:
            reply = _print_stream(router.stream(text, model=model))
        print_answerer(reply.answerer, config)


def _convert_reply_to_json(reply: Reply) -> Json:
    return {
        "text": reply.text,
        "model": reply.answerer.model,
        "location": reply.answerer.location,
        "route": reply.answerer.route,
        "reason": reply.answerer.reason,
        "finish_reason": reply.finish_reason,
        "usage": asdict(reply.usage),
    }


def _warn_if_no_cloud_model(requested_model: str, config: Config) -> None:
    if requested_model == "cloud" and not config.resolve_models(["cloud"]):
        print_untrusted("The config has no cloud model, so a local one answers. Add one under `models:`.", err=True)


def _print_stream(chunks: Generator[Piece]) -> Reply:
    """Print `chunks` as they arrive and return the complete reply. End the last line even if the stream fails."""
    needs_newline = False
    try:
        with closing(chunks):
            for chunk in chunks:
                print_untrusted(chunk.text, end="")
                if chunk.text:
                    needs_newline = not chunk.text.endswith("\n")
    finally:
        if needs_newline:
            print_untrusted()
    assert chunk.reply, "the last chunk contains the reply"
    if chunk.reply.finish_reason == "length":
        print_untrusted("The model stopped at its length limit.", err=True)
    return chunk.reply


@click.command()
@_model_option
@click.pass_obj
def chat(config_path: Path | None, model: str) -> None:
    """Chat interactively, and show which model answers each message.

    Each line is a message. Ctrl-C cancels a reply, /new starts a new conversation, and Ctrl-D or /exit quits.
    The conversation is not saved.
    """
    with open_router(config_path) as router:
        _warn_if_no_cloud_model(model, router.config)
        if sys.stdin.isatty():
            with suppress(ImportError):
                import_module("readline")  # Importing it enables line editing in `input`.
            print_untrusted(_CHAT_HELP, err=True)
        _run_chat_loop(router, model)
        # After a cancelled reply, the embedded model can still be downloading.
        exit_timer = schedule_forced_exit(SHUTDOWN_TIMEOUT_SECONDS, exit_code=0)
    exit_timer.cancel()


class _Conversation:
    """The message history and session id of one conversation in `chat`."""

    def __init__(self, router: Router, model: str) -> None:
        self._router = router
        self._model = model
        self._session_id = f"chat-{secrets.token_hex(_SESSION_ID_SIZE_BYTES)}"
        self._history: list[Any] = []

    def send_message(self, text: str) -> None:
        """Send `text` and print the reply.

        A message without a complete reply is not added to the history, so that it cannot make the next one fail.
        """
        messages = [*self._history, {"role": "user", "content": text}]
        try:
            reply = _print_stream(self._router.stream(messages, model=self._model, session=self._session_id))
        except KeyboardInterrupt:
            if not (sys.stdin.isatty() and self._router.runtime.loaded.is_set()):
                raise
            print_untrusted("Stopped.", err=True)
            return
        self._history = [*messages, reply.message]
        print_answerer(reply.answerer, self._router.config)


def _run_chat_loop(router: Router, model: str) -> None:
    conversation = _Conversation(router, model)
    while True:
        try:
            line = read_line(_CHAT_PROMPT)
            if line is None or line in ("/exit", "/quit"):
                return
            if line == "/new":
                conversation = _Conversation(router, model)
            elif _is_chat_command(line):
                print_untrusted(_CHAT_HELP, err=True)
            elif line:
                conversation.send_message(line)
        except RouterError as error:
            print_untrusted(f"Error: {error}", err=True)


def _is_chat_command(line: str) -> bool:
    """Return whether `line` has the form of a slash command, which must not be sent to a model."""
    return line == "/?" or (line.startswith("/") and line[1:].isalpha())


@click.command()
@click.argument("message", nargs=-1)
@_model_option
@click.option(
    "--request",
    "request_path",
    type=click.Path(allow_dash=True, path_type=Path),
    metavar="FILE",
    help="A complete chat-completions body as JSON, instead of MESSAGE. `-` reads standard input.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the response of POST /v1/explain.")
@click.pass_context
def explain(ctx: click.Context, message: tuple[str, ...], model: str, request_path: Path | None, as_json: bool) -> None:
    """Show how a message would be routed, and the exact payload.

    This is a dry run: no model is called, and nothing is spent or recorded. Add `--model cloud` to see the most that
    a cloud model could receive.
    """
    if request_path and message:
        raise click.UsageError("Give a message or --request, not both.")
    from ivy_router.state.request import parse_request

    config = resolve_config(ctx.obj)
    with open_router(config) as router:
        if request_path:
            request = parse_request(_read_request_body(request_path, config.server.max_body_mb))
            if ctx.get_parameter_source("model") is not ParameterSource.DEFAULT:
                request.body["model"] = model
        else:
            request = router.request(read_message(message, config), model=model)
        explanation = router.run(router.runtime.explain(request))
    if as_json:
        print_json(explanation)
    else:
        lines = [*_format_decision(explanation), *_format_privacy(explanation), *_format_payload(explanation)]
        print_untrusted("\n".join(lines))


def _read_request_body(path: Path, max_megabytes: int) -> object:
    from ivy_router.api.saved_requests import load_saved_request

    stdin_text = read_stdin(max_megabytes) if str(path) == "-" else None
    return load_saved_request(path, max_megabytes, stdin_text)


def _format_decision(explanation: Json) -> Iterator[str]:
    match explanation["location"]:
        case "local":
            yield f"Stays local: {explanation['model']} would answer."
        case "cloud":
            yield f"Goes to the cloud: {explanation['model']} would answer."
        case _:
            yield f"Refused: {explanation['refusal']}"
    rule_suffix = f", by the rule {explanation['rule']}" if explanation["rule"] else ""
    steps = [f"{step['model']} ({step['location']}, route {step['route']})" for step in explanation["plan"]]
    yield ""
    yield f"  Reason      {explanation['reason']}"
    yield f"  Privacy     {explanation['sensitivity']}{rule_suffix}"
    yield f"  Category    {explanation['category']}"
    yield "  Difficulty  {difficulty:.2f} (score {score:.2f}, escalation {escalation})".format_map(explanation)
    yield f"  Plan        {', then '.join(steps) or 'no model fits'}"


def _format_privacy(explanation: Json) -> Iterator[str]:
    if explanation["withheld"]:
        yield "\nWithheld:"
    for part in explanation["withheld"]:
        yield f"  {part['place']}: {part['characters']} characters, {part['level']} by the rule {part['rule']}"
    if explanation["masked"]:
        yield "\nMasked (for a false alarm, run `ivy-router allow VALUE`):"
    for mask in explanation["masked"]:
        yield f"  {mask['placeholder']}: {mask['kind']}, by the rule {mask['rule']}"
    if explanation["flagged"]:
        yield "\nSentences that the topic detector finds private:"
    for sentence in explanation["flagged"]:
        end_of_options = "-- " if sentence.startswith("-") else ""
        yield f"  {sentence}"
        yield f"    If it is not: ivy-router allow {end_of_options}{shlex.quote(sentence)}"


def _format_payload(explanation: Json) -> Iterator[str]:
    if explanation["payload"] is not None:
        yield f"\nExactly what {explanation['model']} would get:"
        yield json.dumps(explanation["payload"], indent=2, ensure_ascii=False)
