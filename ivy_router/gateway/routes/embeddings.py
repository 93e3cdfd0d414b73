"""Embeddings from the built-in encoder or one local model. The input never reaches the cloud, whatever `model` is."""

import asyncio
import base64
from typing import Annotated, Literal, NotRequired, TypedDict

import numpy as np
from aiohttp import web
from pydantic import Field, TypeAdapter

from ivy_router.gateway.http import RUNTIME, build_json_response, read_json
from ivy_router.ml.embedding import ENCODER_MODEL
from ivy_router.runtime import RouterRuntime
from ivy_router.state.channels import Denied
from ivy_router.state.codes import ErrorCode
from ivy_router.state.errors import BadRequestError, DetectorError, RefusedError, UpstreamError
from ivy_router.state.messages import TokenBound, estimate_tokens, strict_config
from ivy_router.state.request import validate_body
from ivy_router.state.request_labels import RequestLabels
from ivy_router.state.transcript import Transcript

MAX_TEXTS = 2048
MAX_CHARACTERS = 1_000_000

routes = web.RouteTableDef()


@strict_config
class EmbeddingsBody(TypedDict):
    """An embeddings request. `input` is text, not token ids."""

    input: str | Annotated[list[str], Field(min_length=1, max_length=MAX_TEXTS)]
    model: NotRequired[str]
    encoding_format: NotRequired[Literal["float", "base64"] | None]
    dimensions: NotRequired[int | None]


EMBEDDINGS_BODY = TypeAdapter(EmbeddingsBody)


@routes.post("/v1/embeddings")
async def create_embeddings(request: web.Request) -> web.Response:
    """Embed `input` with the model that the config's `embeddings` names, or else with the built-in encoder."""
    runtime = request.app[RUNTIME]
    body = await read_json(request)
    validate_body(EMBEDDINGS_BODY, body)
    texts = [body["input"]] if isinstance(body["input"], str) else body["input"]
    character_count = sum(map(len, texts))
    if character_count > MAX_CHARACTERS:
        message = f"`input` has {character_count:,} characters. Send at most {MAX_CHARACTERS:,} at a time."
        raise BadRequestError(message, ErrorCode.BODY_TOO_LARGE, 413)
    _reject_cloud_model(runtime, body.get("model", ""))

    model_name = runtime.config.embeddings
    with runtime.lease_providers():
        if model_name:
            vectors = await _embed_with_provider(runtime, model_name, texts)
        else:
            vectors = await _embed_in_process(runtime, texts)
    dimension_count = len(vectors[0])
    if body.get("dimensions") not in (None, dimension_count):
        raise BadRequestError(f"This model returns {dimension_count} dimensions. Omit `dimensions`.")

    is_base64 = body.get("encoding_format") == "base64"
    entries = [
        {"object": "embedding", "index": index, "embedding": _encode_base64(vector) if is_base64 else vector}
        for index, vector in enumerate(vectors)
    ]
    token_count = estimate_tokens(character_count, TokenBound.LOW) + 1
    usage = {"prompt_tokens": token_count, "total_tokens": token_count}
    return build_json_response(
        {"object": "list", "data": entries, "model": model_name or ENCODER_MODEL, "usage": usage}
    )


def _reject_cloud_model(runtime: RouterRuntime, requested_model: str) -> None:
    model = runtime.config.models_by_name.get(requested_model)
    if requested_model == "cloud" or (model and not model.is_local):
        raise BadRequestError("Embeddings are local only. Set `model` to `local`.", ErrorCode.LOCAL_ONLY)


def _encode_base64(vector: list[float]) -> str:
    return base64.b64encode(np.asarray(vector, "<f4").tobytes()).decode()


async def _embed_in_process(runtime: RouterRuntime, texts: list[str]) -> list[list[float]]:
    await runtime.loaded.wait()
    if runtime.embedding is None:
        raise DetectorError("The built-in encoder did not load. Run `ivy-router doctor`.")
    vectors: list[list[float]] = (await asyncio.to_thread(runtime.embedding.encode, texts)).tolist()
    return vectors


async def _embed_with_provider(runtime: RouterRuntime, model_name: str, texts: list[str]) -> list[list[float]]:
    services = runtime.services
    provider = services.providers[model_name]
    try:
        async with asyncio.timeout(provider.config.first_token_s):
            await provider.get_capabilities()
            # The gate clears an unlabelled, unchecked payload for a local channel only.
            unchecked_labels = RequestLabels(Transcript(()))
            verdict = await services.gate.clear(provider.build_embedding_payload(texts), model_name, unchecked_labels)
            if isinstance(verdict, Denied):
                raise _build_embedding_error(model_name, verdict.rule)
            vectors = await provider.embed(verdict)
        if len(vectors) != len(texts):
            raise UpstreamError(ErrorCode.MALFORMED)
    except (UpstreamError, TimeoutError) as error:
        is_overflow = isinstance(error, UpstreamError) and error.code == ErrorCode.CONTEXT_OVERFLOW
        raise _build_embedding_error(model_name, str(error) or "no reply", 400 if is_overflow else 503) from None
    return vectors


def _build_embedding_error(model_name: str, cause: str, status: int = 503) -> RefusedError:
    message = f"{model_name} returned no embeddings: {cause}. Run `ivy-router doctor`."
    return RefusedError(message, ErrorCode.NO_MODEL_ANSWERED, status)
