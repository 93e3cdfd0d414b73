"""The check for hosts that only ask for a routing verdict and then send the text themselves, unmasked."""

from ivy_router.nodes.context import Services
from ivy_router.privacy.views import build_cloud_view
from ivy_router.state.channels import CONFIG_ERROR_CODES
from ivy_router.state.codes import ErrorCode
from ivy_router.state.messages import Json, Message, get_content_parts, get_message_text
from ivy_router.state.turn import TurnState
from ivy_router.workspace.engine import WorkspaceTranscript


async def find_passthrough_blocker(state: TurnState, services: Services) -> str | None:
    """Return why the messages of the dry run `state` may not reach the cloud unmodified, or None if they may."""
    request_labels = state["labelling"]
    request = state["request"]
    if not request_labels.turn.public:
        return "unchecked" if request_labels.turn.rule == request_labels.error_code else "private"
    if "local" in state["signals"].intents:
        return "intent"

    transcript = request_labels.transcript
    # The router would replace the host's prompt, but the host sends it unchanged.
    if transcript.host_prompt or not transcript.dropped_text_label.public:
        return "host_text"

    cloud_view = build_cloud_view(request.body, [], request_labels)
    cloud_messages = cloud_view.messages
    withheld_parts = list(cloud_view.withheld)
    if isinstance(transcript, WorkspaceTranscript):
        # The first message is the workspace's base prompt, which the host does not send.
        cloud_messages = cloud_messages[1:]
        withheld_parts = [part for part in withheld_parts if part.place != "messages[0]"]
    if withheld_parts:
        return "withheld"
    if list(map(_normalize_message, cloud_messages)) != list(map(_normalize_message, request.messages)):
        return "altered"

    denial = await services.gate.check_host_tool_call({"messages": cloud_messages}, request_labels, ())
    if not denial:
        return None
    if denial.rule in CONFIG_ERROR_CODES:
        return denial.rule
    return "masked" if denial.rule == ErrorCode.MASKED_VALUE else "denied"


def _normalize_message(message: Message) -> Json:
    """Return the non-empty fields of `message` except its role. Content made only of text parts becomes a string."""
    fields = {name: value for name, value in message.items() if value and name not in ("role", "content")}
    parts = get_content_parts(message)
    if any(part.keys() != {"type", "text"} for part in parts):
        return fields | {"content": parts}
    return fields | {"content": get_message_text(message)}
