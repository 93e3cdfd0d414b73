"""The scripted outcomes of stub models and stub tools."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ivy_router.config.schema import Config
from ivy_router.config.validation import suggest_closest
from ivy_router.egress.http import build_status_error
from ivy_router.state.codes import ErrorCode
from ivy_router.state.errors import BadRequestError, UpstreamError
from ivy_router.state.messages import Json

FAILURE_STATUSES = range(300, 600)


@dataclass(frozen=True, slots=True)
class Answers:
    """A stub response: the model, or one of the router's tools, returns `text`."""

    text: str

    def __str__(self) -> str:
        return "answers"


@dataclass(frozen=True, slots=True)
class Calls:
    """A stub tool call: the model calls `tool`, which is the router's or the client's, with `arguments`."""

    tool: str
    arguments: Json = field(default_factory=dict)

    def __str__(self) -> str:
        return f"calls {self.tool}"


@dataclass(frozen=True, slots=True)
class Fails:
    """A stub failure: the model emits the text `after`, then fails with `code`, an HTTP status or an error code."""

    code: int | str = 500
    after: str = ""

    def __post_init__(self) -> None:
        if self.code not in (*FAILURE_STATUSES, *ErrorCode):
            hint = suggest_closest(self.code, list(ErrorCode)) if isinstance(self.code, str) else "use 503, for example"
            raise BadRequestError(
                f"`code` must be an HTTP status from 300 to 599 or one of the router's error codes, "
                f"not {self.code!r}; {hint}"
            )

    def __str__(self) -> str:
        return f"fails ({self.code})"

    @property
    def error(self) -> UpstreamError:
        """The error that a real provider raises for `code`."""
        if isinstance(self.code, str):
            return UpstreamError(ErrorCode(self.code))
        return build_status_error(self.code, {})


StubOutcome = Answers | Calls | Fails  # Not a `type` alias, because `isinstance` takes it.
type Outcomes = Mapping[str, StubOutcome | Sequence[StubOutcome]]
type Script = dict[str, tuple[StubOutcome, ...]]  # The outcome of each successive call, by model or tool name.


def build_script(outcomes: Outcomes, config: Config) -> Script:
    """Validate `outcomes` against the models and tools in `config`. Raise `BadRequestError` if it is invalid."""
    valid_names = [*config.chat_models, *config.tools.names]
    if not isinstance(outcomes, Mapping):
        raise BadRequestError(
            f'`outcomes` must be a dict keyed by name, such as {{"{valid_names[0]}": Fails(503)}}, '
            f"not {type(outcomes).__name__}."
        )
    script: Script = {}
    for name, value in outcomes.items():
        if name not in valid_names:
            raise BadRequestError(f"No model or tool is named `{name}`; {suggest_closest(str(name), valid_names)}")
        sequence = tuple(value) if isinstance(value, Sequence) else (value,)
        if not sequence or not all(isinstance(outcome, StubOutcome) for outcome in sequence):
            raise BadRequestError(f"The outcome of `{name}` must be Answers(…), Calls(…), Fails(…) or a list of them.")
        if name not in config.chat_models and any(isinstance(outcome, Calls) for outcome in sequence):
            raise BadRequestError(f"`{name}` is a tool, so it cannot call a tool. Use Answers(…) or Fails(…).")
        script[name] = sequence
    return script


def get_scripted_outcome(script: Script, name: str, call_index: int) -> StubOutcome:
    """Return the outcome of call number `call_index` to the model or tool `name`.

    Past the end of the script, a final `Answers` or `Fails` repeats. A final `Calls` is followed by a default answer.
    """
    sequence = script.get(name, ())
    if call_index < len(sequence):
        return sequence[call_index]
    if sequence and not isinstance(sequence[-1], Calls):
        return sequence[-1]
    return Answers(f"(a stub for {name}, which was not called)")
