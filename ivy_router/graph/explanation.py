"""The result of a dry run, as JSON."""

from dataclasses import asdict

from ivy_router.state.messages import Json
from ivy_router.state.turn import TurnState, format_reason, get_current_step

_DECIMAL_PLACES = 3


def build_explanation(state: TurnState) -> Json:
    """Describe the last `state` of a dry run. `payload` is exactly what would be sent; all else is content-free."""
    plan = state["plan"]
    signals = state["signals"]
    turn_label = state["labelling"].turn
    cleared = state.get("cleared")
    prepared_request = state.get("draft")
    step = get_current_step(state) if cleared else None
    withheld_parts = prepared_request.view.withheld if prepared_request else []
    findings = cleared.masks.entries if cleared else {}
    return {
        "location": step.location if step else "refused",
        "model": step.model if step else None,
        "route": step.route if step else "refused",
        "effort": step.effort if step else None,
        "category": signals.category,
        "confidence": round(signals.confidence, _DECIMAL_PLACES),
        "difficulty": round(signals.difficulty, _DECIMAL_PLACES),
        "score": round(plan.score, _DECIMAL_PLACES),
        "escalation": plan.escalation,
        "intents": sorted(signals.intents),
        "sensitivity": str(turn_label.level),
        "rule": turn_label.rule or None,
        "cause": plan.cause,
        "decision": plan.decision,
        "reason": format_reason(state),
        "refusal": None if cleared else str(state.get("outcome")),
        "plan": [asdict(plan_step) for plan_step in plan.steps],
        "path": [node_name for node_name, _ in state["trail"]],
        "withheld": [
            {
                "place": part.place,
                "characters": part.characters,
                "level": str(part.label.level),
                "rule": part.label.rule,
            }
            for part in withheld_parts
        ],
        "masked": [
            {"placeholder": placeholder, "kind": finding.kind, "rule": finding.rule}
            for placeholder, finding in findings.items()
        ],
        "payload": cleared.payload if cleared else None,
    }
