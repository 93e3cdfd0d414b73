"""Mock responses of external services, a fake Claude CLI, and helper functions for the tests of tools."""

import html
import io
import json
import sys
import time
from urllib.parse import parse_qs, quote, urlsplit

from PIL import Image

from tests.support.recorder import MockResponse

PAGES = [("Tokio runtime", "https://tokio.example/docs"), ("Async book", "https://book.example/async?x=1&y=2")]
SLOW_RESPONSE_SECONDS = 2


def make_duckduckgo_response(pages=PAGES, snippet="An <b>asynchronous</b> runtime."):
    """Return a DuckDuckGo results page with one advertisement, followed by `pages`."""
    advertisement = '<div class="result"><a class="result__a" href="https://duckduckgo.com/y.js?ad=1">Buy now</a></div>'
    results = [
        f'<div class="result results_links"><h2><a class="result__a" href="//duckduckgo.com/l/?uddg={quote(url, "")}'
        f'&amp;rut=1">{html.escape(title)}</a></h2><a class="result__snippet">{snippet}</a></div>'
        for title, url in pages
    ]
    return MockResponse(f"<html><body>{advertisement}{''.join(results)}</body></html>".encode())


def make_gemini_response(text="A red square.", pages=()):
    """Return a Gemini response with a thought part, then `text`, grounded in `pages`."""
    candidate = {
        "content": {"parts": [{"text": "hidden thought", "thought": True}, {"text": text}]},
        "finishReason": "STOP",
        "groundingMetadata": {"groundingChunks": [{"web": {"title": title, "uri": url}} for title, url in pages]},
    }
    usage = {"promptTokenCount": 1000, "candidatesTokenCount": 400, "thoughtsTokenCount": 600}
    return MockResponse({"candidates": [candidate], "usageMetadata": usage})


def make_saucenao_response(similarity="93.10", status=0, **overrides):
    """Return a SauceNAO response with one weak match, and one match of `similarity` percent."""
    metadata = {"ext_urls": ["https://art.example/1"], "creator": ["hokusai"], "danbooru_id": 123} | overrides
    results = [{"header": {"similarity": "21.0"}, "data": {}}, {"header": {"similarity": similarity}, "data": metadata}]
    return MockResponse({"header": {"status": status, "short_remaining": 3, "long_remaining": 97}, "results": results})


def make_trace_moe_response(similarity=0.97, **overrides):
    """Return a trace.moe response with one scene."""
    anime = {"id": 21, "title": {"romaji": "Kiki", "english": None}}
    scene = {"anilist": anime, "filename": "kiki.mp4", "episode": 3, "from": 95.2, "similarity": similarity}
    return MockResponse({"error": "", "quota": 100, "quotaUsed": 1, "result": [scene | overrides]})


def respond_slowly(_request):
    """Return an empty response after `SLOW_RESPONSE_SECONDS`."""
    time.sleep(SLOW_RESPONSE_SECONDS)
    return MockResponse({})


def get_search_query(request):
    """Return the `q` parameter of the recorded `request`."""
    return parse_qs(urlsplit(request.path).query)["q"][0]


def write_image(path, size=(64, 48), **save_options):
    """Write a red image to `path`, and return the path as a string."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, "red").save(path, **save_options)
    return str(path)


def decode_image(image_bytes):
    """Open `image_bytes` with Pillow."""
    return Image.open(io.BytesIO(image_bytes))


def call_tool(router, name, session=None, **arguments):
    """Make a direct call to the tool `name`, and return the response body."""
    headers = {"x-ivy-session": session} if session else {}
    response = router.http.post(f"/v1/tools/{name}", json=arguments, headers=headers)
    assert response.status_code == 200, response.text
    return response.json()


def get_usage_today(router):
    """Return the router's budget counters."""
    return router.run_coroutine(router.runtime.budgets.get_usage_today())


def merge_tool_calls(*messages, text=None):
    """Return one reply with `text` and all the tool calls of `messages`."""
    calls = [call for message in messages for call in message["tool_calls"]]
    return {"content": text, "tool_calls": [call | {"id": f"c{index}"} for index, call in enumerate(calls)]}


def get_last_tool_result(model):
    """Return the content of the last tool message that `model` received."""
    messages = model.chat_requests[-1]["messages"]
    return next(message["content"] for message in reversed(messages) if message["role"] == "tool")


def get_offered_tool_names(model):
    """Return the names of the tools in the last request that `model` received."""
    return [tool["function"]["name"] for tool in model.chat_requests[-1].get("tools", [])]


class FakeClaude:
    """An executable that imitates the Claude CLI, and logs each invocation."""

    def __init__(self, directory):
        self.bin = directory / "fake-claude"
        self._log_path = directory / "runs.jsonl"
        self._log_path.touch()
        self.set_behavior()

    def set_behavior(self, python_code="", **report_overrides):
        """Make the executable run `python_code`, then print a report with `report_overrides`."""
        self.bin.write_text(
            f"""#!{sys.executable} -IS
import json, os, subprocess, sys, time
prompt = sys.stdin.read()
run = dict(prompt=prompt, argv=sys.argv[1:], env=dict(os.environ), cwd=os.getcwd(), files=os.listdir())
print(json.dumps(run), file=open({str(self._log_path)!r}, "a"), flush=True)
report = dict(subtype="success", is_error=False, result="Done: " + prompt, total_cost_usd=0.03) | {report_overrides!r}
{python_code}
print(json.dumps(report))
"""
        )
        self.bin.chmod(0o700)

    @property
    def runs(self):
        """The prompt, arguments, environment and working directory of each invocation."""
        return [json.loads(line) for line in self._log_path.read_text().splitlines()]
