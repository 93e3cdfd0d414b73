"""The request and reply formats of each kind of advisor. A reply of the wrong shape raises an exception."""

from collections.abc import Collection
from dataclasses import replace

from ivy_router.state.codes import ErrorCode
from ivy_router.state.errors import UpstreamError
from ivy_router.state.messages import ChatBody, Json
from ivy_router.state.signals import CATEGORIES, Category, Signals

SYSTEM_ONE_MODEL = "kev-latest"
SYSTEM_ONE_PATH = "/v1/systemone"
# The path of version 0.3.0, then that of later versions.
SEMANTIC_ROUTER_PATHS = ("/api/v1/classify/intent", "/api/v1/diagnostics/classify/intent")

# These pass the gate together with the owner's message, so they must name no private topic.
_CRITERIA: dict[Category, str] = {
    "chat": "Greetings, small talk and light writing.",
    "knowledge": "Facts, explanations, reasoning and mathematics.",
    "code": "Writing, reading or fixing software.",
    "local_action": "A command for a device, a file, a timer or an application.",
    "web_lookup": "Current information that needs a web search.",
    "personal": "A message about the writer.",
    "image": "A question about a picture.",
}
_CATEGORY_QUESTION = "Which category fits this message best?"
_DIFFICULTY_QUESTION = "Does a good answer need a large model, rather than a small one?"
_DIFFICULTY_SCORES = {"easy": 0.2, "hard": 0.8}
_REPLY_SCHEMA = {
    "type": "object",
    "properties": {
        "category": {"type": "string", "enum": list(CATEGORIES)},
        "difficulty": {"type": "string", "enum": list(_DIFFICULTY_SCORES)},
    },
    "required": ["category", "difficulty"],
    "additionalProperties": False,
}
_INSTRUCTION = "\n".join(
    [
        "Classify the user's message, and do not answer it. The categories:",
        *(f"{name}: {meaning}" for name, meaning in _CRITERIA.items()),
        "The difficulty is hard only if a good answer needs a large model.",
        'Reply with JSON on one line: {"category": "...", "difficulty": "easy" or "hard"}',
    ]
)


def get_url_origin(url: str) -> str:
    """Return `url` without an advisor's endpoint path, which owners often include."""
    for path in (*SEMANTIC_ROUTER_PATHS, SYSTEM_ONE_PATH, "/api/v1", "/v1"):
        url = url.removesuffix(path)
    return url


def build_model_request(user_text: str) -> ChatBody:
    """Return the chat request that asks a local model to classify `user_text`."""
    return {
        "messages": [{"role": "system", "content": _INSTRUCTION}, {"role": "user", "content": user_text}],
        "response_format": {"type": "json_schema", "json_schema": {"name": "classification", "schema": _REPLY_SCHEMA}},
        "temperature": 0,
        "max_tokens": 64,
    }


def parse_model_reply(signals: Signals, reply: Json) -> Signals:
    """Return `signals` with the category and difficulty in a local model's `reply`."""
    difficulty = _DIFFICULTY_SCORES[reply["difficulty"]]
    return replace(signals, category=_parse_category(reply["category"]), difficulty=difficulty)


def build_system_one_request(user_text: str, model: str) -> Json:
    """Return the System One request that asks `model` to classify `user_text`."""
    questions = {
        "category": {"type": "choice", "instructions": _CATEGORY_QUESTION, "criteria": _CRITERIA},
        "hard": {"type": "noul", "instructions": _DIFFICULTY_QUESTION},
    }
    return {"model": model, "state": user_text, "questions": questions}


def parse_system_one_reply(signals: Signals, reply: Json) -> Signals:
    """Return `signals` with the category, confidence and difficulty in a System One `reply`."""
    category_answer = reply["answers"]["category"]
    return replace(
        signals,
        category=_parse_category(category_answer["choice"]),
        confidence=_parse_probability(category_answer.get("confidence", signals.confidence)),
        difficulty=_parse_probability(reply["answers"]["hard"]["noul"]),
    )


def build_semantic_router_request(user_text: str) -> Json:
    """Return the vLLM Semantic Router request that classifies `user_text`."""
    return {"messages": [{"role": "user", "content": user_text}], "options": {"return_probabilities": True}}


def parse_semantic_router_reply(signals: Signals, reply: Json, model_names: Collection[str]) -> Signals:
    """Return `signals` with the model that `reply` recommends. Its categories are its operator's, and are ignored."""
    if reply.get("routing_decision") == "placeholder_response":  # It answers 200 even with no classifier loaded.
        raise UpstreamError(ErrorCode.PLACEHOLDER_ANSWER)
    if reply["recommended_model"] not in model_names:
        raise UpstreamError(ErrorCode.UNKNOWN_ALIAS)
    return replace(signals, advised_model=reply["recommended_model"])


def _parse_category(name: object) -> Category:
    return CATEGORIES[CATEGORIES.index(name)]


def _parse_probability(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 1:
        raise UpstreamError(ErrorCode.BAD_PROBABILITY)
    return float(value)
