"""Selects the model to pin, from the router's verdict and OpenClaw's configured models."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from ivy_router_ceviz.settings import Settings

_MODEL_FAMILIES = ("sonnet", "gpt", "gemini", "grok", "deepseek")  # In order of preference.
_SMALL_OR_EXPENSIVE_TIERS = {"mini", "nano", "lite", "flash", "fast", "spark", "oss", "ultra", "heavy", "max"}
_NON_TEXT_VARIANTS = {"image", "audio", "realtime", "tts", "transcribe", "embedding"}
_MODEL_SELECTOR_PATTERN = re.compile(r"(?=.*/)[A-Za-z0-9][A-Za-z0-9._:/@+-]{0,199}")
_VERSION_PATTERN = re.compile(r"(?<!\d)(\d{1,2})(?:[.-](\d{1,2}))?(?!\d)")  # A date has more digits.


class _ModelRank(NamedTuple):
    family_index: int
    negated_major_version: int
    negated_minor_version: int


def select_route(verdict: Mapping[str, Any], settings: Settings, configured_models: list[str]) -> dict[str, str] | None:
    """Return the routing result for Ceviz, or None to leave the command on the agent's default model."""
    if verdict["escalation"]:
        return _select_escalation(verdict, settings, configured_models)
    if settings.light_model:
        candidates = [settings.light_model]
    else:
        candidates = _find_router_models(verdict["light_model"], settings, configured_models)
    light_models = _filter_permitted_models(candidates, verdict, settings)
    if verdict["light"] and light_models:
        return {"model": light_models[0], "reason": "fresh small talk goes to the light tier"}
    return None


def rank_balanced_models(models: Iterable[str]) -> list[str]:
    """Return the mid-tier `models` of known families, by family preference and then newest version first."""
    ranks = {model: rank for model in models if (rank := _compute_rank(model))}
    return sorted(ranks, key=lambda model: ranks[model])


def _select_escalation(verdict: Mapping[str, Any], settings: Settings, configured_models: list[str]) -> dict[str, str]:
    level = verdict["escalation"]
    cause = "a miss" if level == 1 else "another miss"
    if settings.escalation_models:
        models = _filter_permitted_models(settings.escalation_models, verdict, settings)
    else:
        models = _filter_permitted_models(_list_default_candidates(settings, configured_models), verdict, settings)[:1]
    if not models:
        required_kind = "stronger" if verdict["may_leave"] else "local"
        return {"reason": f"{cause}, but no {required_kind} model is configured"}
    model = models[min(level, len(models)) - 1]
    return {"model": model, "thinking": verdict["thinking"], "reason": f"{cause}: escalation level {level}"}


def _list_default_candidates(settings: Settings, configured_models: list[str]) -> list[str]:
    # An agent whose default model is behind the gate stays there: its prompt holds memory files that nothing checks.
    gated_default = [model for model in configured_models[:1] if model.startswith(f"{settings.provider}/")]
    return [
        *gated_default,
        *rank_balanced_models(configured_models),
        *_find_router_models("auto", settings, configured_models),
    ]


def _find_router_models(name: str | None, settings: Settings, configured_models: list[str]) -> list[str]:
    return [model for model in configured_models if model == f"{settings.provider}/{name}"]


def _filter_permitted_models(models: Iterable[str], verdict: Mapping[str, Any], settings: Settings) -> list[str]:
    is_cloud_permitted = verdict.get("may_leave") is True
    valid_models = filter(_MODEL_SELECTOR_PATTERN.fullmatch, models)
    return [model for model in valid_models if is_cloud_permitted or settings.is_safe_for_private_text(model)]


def _compute_rank(model: str) -> _ModelRank | None:
    """Return the sort key of `model`, or None if it is not a mid-tier text model of a known family."""
    name = model.rpartition("/")[2].lower()
    name_tokens = set(re.findall(r"[a-z]+", name))
    if name_tokens & (_SMALL_OR_EXPENSIVE_TIERS | _NON_TEXT_VARIANTS) or {"gpt", "pro"} <= name_tokens:
        return None
    family_index = next((index for index, family in enumerate(_MODEL_FAMILIES) if family in name_tokens), None)
    if family_index is None:
        return None
    version_match = _VERSION_PATTERN.search(name)
    major, minor = version_match.groups("0") if version_match else ("0", "0")
    return _ModelRank(family_index, -int(major), -int(minor))
