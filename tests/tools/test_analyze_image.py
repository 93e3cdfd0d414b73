"""The `analyze_image` tool, against mock image services."""

import base64
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import ExifTags, Image

from ivy_router.config.routing import RoutingConfig
from ivy_router.routing.intents.matcher import IntentMatcher
from ivy_router.tools.analyze_image import select_image_service
from tests.support.factories import HARD_PROMPT, make_canary, make_private_message, make_tool_call
from tests.support.recorder import MockResponse, RecordingServer
from tests.support.router import CLOUD_MODEL, LOCAL_MODEL
from tests.tools.fakes import (
    call_tool,
    decode_image,
    get_last_tool_result,
    make_gemini_response,
    make_saucenao_response,
    make_trace_moe_response,
    respond_slowly,
    write_image,
)

SOURCE_QUESTION = "Who drew this?"
ANIME_QUESTION = "Which anime is this?"
DANBOORU_POST = {"tag_string_artist": "hokusai", "tag_string_general": "wave boat", "tag_string_character": ""}
JPEG_START_MARKER = b"\xff\xd8"
ORIENTATION_ROTATE_90 = 6


@pytest.fixture
def image_server(monkeypatch):
    """One server for all image services. The first path segment selects an entry of `responses`."""
    monkeypatch.setenv("SAUCENAO_API_KEY", "saucekey")
    monkeypatch.setenv("GEMINI_API_KEY", "geminikey")
    with RecordingServer() as server:
        server.responses = {
            "saucenao": make_saucenao_response(),
            "danbooru": MockResponse(DANBOORU_POST),
            "trace.moe": make_trace_moe_response(),
            "gemini": make_gemini_response(),
        }

        def select_response(request):
            response = server.responses[request.path.split("/")[1]]
            return response(request) if callable(response) else response

        server.respond = select_response
        yield server


@pytest.fixture
def start_image_router(start_router_with_tools, image_server):
    """A router factory. `service_settings` applies to each of `service_names`, and `image` to the tool."""

    def start_with_services(
        service_names=("saucenao", "danbooru", "trace.moe"), service_settings=None, image=None, **config
    ):
        services = [
            {"name": name, "base_url": f"{image_server.url}/{name}"} | (service_settings or {})
            for name in service_names
        ]
        return start_router_with_tools(image={"services": services} | (image or {}), **config)

    return start_with_services


@pytest.fixture
def image_path(media_directory):
    return write_image(media_directory / "wave.png")


def analyze_image(router, path, message=None, **arguments):
    return call_tool(router, "analyze_image", path=str(path), message=message, **arguments)


@pytest.mark.parametrize(
    ("user_text", "path", "expected_service"),
    [
        ("Sauce?", "a.png", "saucenao"),
        ("sauce please", "a.png", "saucenao"),
        ("What's the source of this image?", "a.png", "saucenao"),
        ("Who is the artist?", "a.png", "saucenao"),
        ("I don't know who drew this", "a.png", "saucenao"),
        ("Qui est l'artiste ?", "a.png", "saucenao"),
        ("Trouve la source de cette image", "a.png", "saucenao"),
        ("Qui a dessiné ça ?", "12345678_p0.jpg", "saucenao"),
        ("Where is this from?", "vlcsnap-2026.png", "trace.moe"),
        ("Quel épisode ?", "a.png", "trace.moe"),
        ("Which anime is it, and who drew it?", "pixiv_1.png", "saucenao"),
        ("What does this say?", "Screenshot 2026.png", None),
        ("", "12345678_p0.jpg", None),
        ("Describe source.png", "source.png", None),
        ("Describe /art/source/who drew.png", "/art/source/who drew.png", None),
        ("Explain the source code in this screenshot", "a.png", None),
        ("What is the source of this error?", "a.png", None),
        ("Is this open source?", "a.png", None),
        ("What sauce is on this pasta?", "a.png", None),
        ("Que dit ce code source ?", "a.png", None),
        ("I'm an artist, critique my sketch", "a.png", None),
        ("Describe it, but don't look up the source.", "a.png", None),
    ],
)
def test_only_origin_question_selects_search_service(user_text, path, expected_service):
    assert select_image_service(user_text, path, IntentMatcher(RoutingConfig())) == expected_service


def test_source_search_sends_only_pixels_and_returns_tags(start_image_router, image_server, media_directory):
    canary = make_canary()
    exif = Image.Exif()
    exif[ExifTags.Base.ImageDescription] = canary
    exif[ExifTags.Base.Orientation] = ORIENTATION_ROTATE_90
    path = media_directory / f"{canary}.jpg"
    write_image(path, (3000, 2000), exif=exif, comment=canary, xmp=canary.encode())
    path.write_bytes(path.read_bytes() + canary.encode())

    result = analyze_image(start_image_router(), path, f"{SOURCE_QUESTION} Thanks, {canary}.")

    assert [(match["artist"], match["similarity"]) for match in result["results"]] == [("hokusai", 0.931)]
    assert result["tags"]["general"] == ["wave", "boat"]
    assert "https://art.example/1" in result["sources"]
    upload_request, tags_request = image_server.received
    assert upload_request.path == "/saucenao/search.php"
    assert b"saucekey" in upload_request.body
    assert tags_request.path == "/danbooru/posts/123.json"
    assert not tags_request.body
    assert not image_server.has_received(canary)
    assert not image_server.has_received("drew")
    uploaded_image = decode_image(upload_request.body[upload_request.body.index(JPEG_START_MARKER) :])
    assert uploaded_image.size == (1045, 1568)
    assert not uploaded_image.getexif()


def test_saucenao_and_danbooru_responses_map_to_results(start_image_router, image_server, image_path):
    router = start_image_router(service_settings={"short_window": {"uses": 50, "seconds": 30}, "timeout_s": 1.0})
    for response, expected_rule in [
        (MockResponse({"header": {"status": -1}}), "bad_key"),
        (MockResponse({"header": {"status": -1}}, 403), "bad_key"),
        (MockResponse({"header": {"status": -2, "message": "<b>Daily</b> limit for 192.0.2.1"}}, 429), "daily_quota"),
        (MockResponse({"header": {"status": -2, "message": "4 searches every 30 seconds"}}, 429), "rate_limited"),
        (MockResponse({"header": {"status": -4}}), "bad_image"),
        (MockResponse(b"", 413), "too_large"),
        (make_saucenao_response("20", status=1), "server_error"),
        (MockResponse(b"<html>"), "bad_reply"),
        (MockResponse(b'{"header"', truncated=True), "cut_off"),
        (respond_slowly, "timeout"),
    ]:
        image_server.responses["saucenao"] = response
        result = analyze_image(router, image_path, SOURCE_QUESTION)
        assert result["ok"]
        assert result["fallback"]["rule"] == expected_rule
        assert result["description"] == "local says so."
        assert result["content"].startswith("I could not look up")
        assert "192.0.2.1" not in str(result)

    for response in (make_saucenao_response("55.0"), MockResponse({"header": {"status": 0}, "results": None})):
        image_server.responses["saucenao"] = response
        assert "no close match" in analyze_image(router, image_path, SOURCE_QUESTION)["content"]

    image_server.responses["saucenao"] = make_saucenao_response(status=1, creator="hiroshige")
    for response in (
        MockResponse(b"<html>", 403),
        MockResponse({"success": False}, 404),
        MockResponse(b"", 429),
        respond_slowly,
    ):
        image_server.responses["danbooru"] = response
        content = analyze_image(router, image_path, SOURCE_QUESTION)["content"]
        assert "hiroshige" in content
        assert "I could not get its tags" in content


def test_trace_moe_responses_map_to_results(start_image_router, image_server, image_path):
    router = start_image_router(service_settings={"timeout_s": 1.5})
    scene = {"similarity": 0.97, "title": "Kiki", "episode": "3", "at": "1:35", "url": "https://anilist.co/anime/21"}
    assert analyze_image(router, image_path, ANIME_QUESTION)["results"] == [scene]
    (request,) = image_server.received
    assert request.path == "/trace.moe/search?anilistInfo&cutBorders"
    assert decode_image(request.body).format == "JPEG"

    queued_responses = [
        MockResponse({"error": "Concurrency limit exceeded"}, 402),
        make_trace_moe_response(anilist=21, episode=None),
    ]
    image_server.responses["trace.moe"] = lambda _: queued_responses.pop(0)
    assert analyze_image(router, image_path, ANIME_QUESTION)["results"][0]["title"] == "kiki.mp4"

    for response in (make_trace_moe_response(0.8), MockResponse({"error": "", "result": []})):
        image_server.responses["trace.moe"] = response
        assert analyze_image(router, image_path, ANIME_QUESTION)["results"] == []

    for response, expected_rule in [
        (MockResponse({"error": "spent", "quota": 100}, 402), "daily_quota"),
        (MockResponse({"error": "bad"}, 400), "bad_image"),
        (MockResponse({"error": "bad"}, 403), "bad_key"),
        (MockResponse(b"Too many requests", 429), "rate_limited"),
        (MockResponse({"error": "queue"}, 503), "server_error"),
        (MockResponse(b'{"res', truncated=True), "cut_off"),
        (respond_slowly, "timeout"),
    ]:
        image_server.responses["trace.moe"] = response
        assert analyze_image(router, image_path, ANIME_QUESTION)["fallback"]["rule"] == expected_rule


def test_trace_moe_searches_are_serialized_within_quota(start_image_router, image_server, image_path):
    router = start_image_router(service_settings={"long_window": {"uses": 3, "seconds": 86400}})
    request_lock = threading.Lock()
    overlaps = []

    def record_overlap(_request):
        overlaps.append(request_lock.locked())
        with request_lock:
            time.sleep(0.1)
        return make_trace_moe_response()

    image_server.responses["trace.moe"] = record_overlap
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: analyze_image(router, image_path, ANIME_QUESTION), range(4)))

    assert overlaps == [False] * 3
    assert [result["fallback"]["rule"] for result in results if "fallback" in result] == ["daily_quota"]


def test_saucenao_rate_limit_persists_and_excludes_refusals(start_image_router, image_server, image_path):
    router = start_image_router(["saucenao"])
    analyze_image(router, image_path, SOURCE_QUESTION, sensitivity="private")
    assert [analyze_image(router, image_path, SOURCE_QUESTION)["service"] for _ in range(4)] == ["saucenao"] * 4

    router.restart()

    assert analyze_image(router, image_path, SOURCE_QUESTION)["fallback"]["rule"] == "rate_limited"
    assert len(image_server.received) == 4


def test_unavailable_search_reports_cause(start_image_router, image_server, image_path, models, monkeypatch):
    monkeypatch.delenv("SAUCENAO_API_KEY")
    models[0]["images"] = False
    router = start_image_router(["saucenao"])

    result = analyze_image(router, image_path, SOURCE_QUESTION)

    assert result["rule"] == "no_key"
    assert "SAUCENAO_API_KEY" in result["content"]
    assert "no_vision_model" in result["content"]
    assert analyze_image(router, image_path, ANIME_QUESTION)["rule"] == "not_configured"
    assert not image_server.received


def test_gemini_describes_public_image_until_budget_is_spent(start_image_router, image_server, image_path, local):
    instruction = "Décris l'image."
    router = start_image_router(["gemini"], image={"instruction": instruction}, budgets={"cloud_calls_per_day": 1})

    assert analyze_image(router, image_path, "What colour is it?")["description"] == "A red square."
    text_part, image_part = image_server.received[0].json["contents"][0]["parts"]
    assert text_part == {"text": instruction}
    assert decode_image(base64.b64decode(image_part["inlineData"]["data"])).size == (64, 48)

    result = analyze_image(router, image_path)
    assert result["service"] == LOCAL_MODEL
    assert result["fallback"]["rule"] == "budget_spent.cloud_calls"
    assert len(image_server.received) == 1
    assert not image_server.has_received("colour")
    assert not local.has_received("wave")


def test_private_image_reaches_only_local_model_and_sealed_image_none(
    start_image_router, image_server, media_directory, image_path, local
):
    privacy = {
        "paths": ["holiday"],
        "sealed_paths": ["vault"],
        "sealed_keywords": ["bluebird"],
        "blocked_ids": ["98765432101"],
    }
    router = start_image_router(["saucenao", "trace.moe", "gemini"], privacy=privacy)
    private_link = media_directory / "sea.png"
    private_link.symlink_to(write_image(media_directory / "holiday" / "sea.png"))
    sealed_link = media_directory / "sky.png"
    sealed_link.symlink_to(write_image(media_directory / "vault" / "sky.png"))
    private_names = ("PassportScan2.jpg", "fiche_de_paie.png", "moms cancer results.png")

    for path in (private_link, *(write_image(media_directory / name) for name in private_names)):
        for message in (SOURCE_QUESTION, ANIME_QUESTION, None):
            assert analyze_image(router, path, message)["service"] == LOCAL_MODEL
    private_question = f"{SOURCE_QUESTION} {make_private_message(make_canary())}"
    assert analyze_image(router, image_path, private_question)["service"] == LOCAL_MODEL

    local.reset()
    for path, message in [
        (sealed_link, SOURCE_QUESTION),
        (write_image(media_directory / "bluebird_2.png"), None),
        (image_path, "Is it bluebird?"),
        (write_image(media_directory / "chat_98765432101.png"), SOURCE_QUESTION),
    ]:
        assert "sealed" in analyze_image(router, path, message)["content"]
    assert not image_server.received
    assert not local.chat_requests


def test_device_generated_file_names_are_public(start_image_router, media_directory):
    router = start_image_router()
    for name in (
        "IMG_20260102_101112.jpg",
        "Screenshot 2026-01-02 at 10.11.12.png",
        f"inbound/file_1---{'3fa9' * 8}.jpg",
    ):
        assert analyze_image(router, write_image(media_directory / name), ANIME_QUESTION)["service"] == "trace.moe"


def test_only_valid_images_in_allowed_directories_are_read(
    start_image_router, media_directory, image_path, tmp_path, local
):
    router = start_image_router(image={"max_megabytes": 1, "max_megapixels": 1})
    disallowed_path = write_image(tmp_path / "media-other" / "a.png")
    (media_directory / "link.png").symlink_to(disallowed_path)
    (media_directory / "text.png").write_text("not pixels")
    (media_directory / "cut.png").write_bytes((media_directory / "wave.png").read_bytes()[:60])
    (media_directory / "heavy.png").write_bytes(bytes(2**20 + 1))
    os.mkfifo(media_directory / "pipe.png")

    for path, expected_rule in [
        (disallowed_path, "outside_folders"),
        ("../media-other/a.png", "outside_folders"),
        (media_directory / "link.png", "outside_folders"),
        (media_directory / "missing.png", "unreadable_file"),
        (media_directory / "pipe.png", "unreadable_file"),
        ("a\0.png", "unreadable_file"),
        (media_directory / "text.png", "not_an_image"),
        (media_directory / "cut.png", "not_an_image"),
        (media_directory / "heavy.png", "image_too_large"),
        (write_image(media_directory / "wide.png", (2000, 1000)), "image_too_large"),
    ]:
        assert analyze_image(router, path)["rule"] == expected_rule, path
    assert not local.chat_requests

    for path in (
        "wave.png",
        f"file://{image_path}",
        write_image(media_directory / "Été 1.WEBP"),
        write_image(media_directory / "b.gif"),
    ):
        assert analyze_image(router, path)["ok"], path


def test_default_directories_are_workspace_and_host_media(start_router, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENCLAW_STATE_DIR", str(tmp_path / "claw"))
    paths = [write_image(tmp_path / directory / "a.png") for directory in ("desk", "claw/media/inbound", "claw")]
    router = start_router(workspace=str(tmp_path / "desk"), tools={"analyze_image": None})

    assert [analyze_image(router, path)["ok"] for path in paths] == [True, True, False]


def test_only_user_message_can_request_upload(start_image_router, image_server, image_path, local):
    router = start_image_router()
    local.script = [make_tool_call("analyze_image", path=image_path, message=SOURCE_QUESTION)]
    router.send_chat("What does it show?")
    assert not image_server.received

    local.script = [make_tool_call("analyze_image", path=image_path)]
    assert router.send_chat(SOURCE_QUESTION).text.endswith("https://art.example/1")


def test_private_image_description_moves_turn_to_local_model(router, media_directory, local, cloud):
    canary = make_canary()
    cloud.script = [make_tool_call("analyze_image", path=write_image(media_directory / "payslip.png"))]
    local.script = [f"A {canary}."]

    assert router.send_chat(HARD_PROMPT, "cloud").model == LOCAL_MODEL
    assert canary in get_last_tool_result(local)
    assert not cloud.has_received(canary)


def test_public_image_description_reaches_cloud_model(router, image_path, local, cloud):
    canary = make_canary()
    cloud.script = [make_tool_call("analyze_image", path=image_path)]
    local.script = [f"A {canary}."]

    assert router.send_chat(HARD_PROMPT, "cloud").model == CLOUD_MODEL
    assert canary in get_last_tool_result(cloud)
    assert cloud.has_received(canary)


def test_sealed_image_refusal_is_shown_to_user(start_image_router, media_directory, cloud):
    cloud.script = [make_tool_call("analyze_image", path=write_image(media_directory / "vault" / "a.png"))]

    response = start_image_router(privacy={"sealed_paths": ["vault"]}).send_chat(HARD_PROMPT, "cloud")

    assert response.model == LOCAL_MODEL
    assert "[ivy-router] I did not analyse the image" in response.text
