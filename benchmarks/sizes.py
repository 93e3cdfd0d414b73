"""Times the other routes and the commands, with small and large inputs: `python -m benchmarks.sizes`."""

import os
import statistics
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

from benchmarks import rig, workload

COMMANDS = [
    "--help",
    "check",
    "keys list",
    "budgets",
    "snapshot list",
    "journal",
    "graph",
    "doctor",
    "explain Hello",
    "ask Hello",
    "context Hello",
    "map",
    "dataset",
]
COMMAND_RUN_COUNT = 3
SMALL_WORKSPACE_FILE_COUNT = 20
LARGE_WORKSPACE_FILE_COUNT = 2000
EXPLAIN_PATH = "/v1/explain"
CLASSIFY_PATH = "/api/v1/classify/intent"

easy_prompts = workload.generate_prompts(hard=False)
hard_prompts = workload.generate_prompts(hard=True)


def make_chat_bodies(prompts: Iterator[str], count: int, history: list[dict] | None = None, **fields) -> list[dict]:
    """Return `count` request bodies, each with `history`, a new prompt and `fields`."""
    return [workload.make_chat_body(prompt, history) | fields for prompt in islice(prompts, count)]


def make_tool_result_body(length: int, salt: str) -> dict:
    """Return a cloud request with a tool result of about `length` characters, whose first line holds `salt`."""
    output = workload.make_source_code(length).replace("\n", f"  # {salt}\n", 1)
    question = {"role": "user", "content": next(hard_prompts)}
    return {"messages": [question, *workload.make_tool_step(0, output)], "model": "cloud"}


def make_long_history(message_count: int) -> list[dict]:
    """Return `message_count` alternating user and assistant messages, all distinct."""
    prose = workload.make_prose(400_000)
    messages = []
    for index in range(message_count // 2):
        excerpt = workload.get_excerpt(prose, offset=index * 37 % 390_000, length=200)
        messages.append({"role": "user", "content": f"What does paragraph {index} mean?"})
        messages.append({"role": "assistant", "content": f"{index}: {excerpt}"})
    return messages


def write_workspace(directory: Path, skill_count: int) -> None:
    """Write a persona, a memory file of 200 notes and `skill_count` skills into `directory`."""
    prose = workload.make_prose(400_000)
    notes = [f"- Note {index}: {workload.get_excerpt(prose, offset=index * 90, length=60)!r}\n" for index in range(200)]
    (directory / "SOUL.md").write_text("# Soul\nBe brief.\n")
    (directory / "MEMORY.md").write_text("# Memory\n" + "".join(notes))
    for index in range(skill_count):
        skill_directory = directory / "skills" / f"skill{index}"
        skill_directory.mkdir(parents=True)
        excerpt = workload.get_excerpt(prose, offset=index * 190, length=1500)
        (skill_directory / "SKILL.md").write_text(f"# Skill {index}\n{excerpt}\n")


def time_requests(name: str, router: rig.Server, bodies: list[dict], path: str = rig.CHAT_PATH) -> None:
    """Send `bodies` to `path` in sequence, and print the table row `name`."""
    router.reset_connection()
    initial_cpu_seconds = router.get_cpu_seconds()
    responses = [router.send_request(body, path) for body in bodies]
    mean_cpu_ms = 1000 * (router.get_cpu_seconds() - initial_cpu_seconds) / len(bodies)
    median_ms = 1000 * statistics.median(response.total_seconds for response in responses)
    model_counts = Counter(response.model for response in responses)
    models = ", ".join(f"{model} {count}" for model, count in model_counts.most_common())
    print(f"| {name} | {median_ms:,.1f} ms | {mean_cpu_ms:,.1f} ms | {models} |", flush=True)


def time_histories(router: rig.Server) -> None:
    """Time uncached and cached histories, for both locations."""
    for model, prompts in (("local", easy_prompts), ("cloud", hard_prompts)):
        (warm_up_body,) = make_chat_bodies(prompts, 1, workload.make_agent_history(), model=model)
        router.send_request(warm_up_body)
        histories = [workload.make_agent_history(salt=f"{model}{index}") for index in range(10)]
        bodies = [workload.make_chat_body(next(prompts), history) | {"model": model} for history in histories]
        time_requests(f"70 KB history never seen, {model}", router, bodies)
        for message_count in (200, 2000):
            history = make_long_history(message_count)
            name = f"{message_count:,} messages"
            time_requests(f"{name}, first time, {model}", router, make_chat_bodies(prompts, 1, history, model=model))
            time_requests(f"{name}, again, {model}", router, make_chat_bodies(prompts, 10, history, model=model))


def time_tool_results(router: rig.Server) -> None:
    """Time uncached and cached tool results."""
    for length in (100_000, 1_000_000):
        name = f"{length / 1e6:g} MB tool result"
        time_requests(f"{name}, first time", router, [make_tool_result_body(length, salt) for salt in "123"])
        time_requests(f"{name}, again", router, [make_tool_result_body(length, "1") for _ in range(10)])


def time_other_routes(router: rig.Server) -> None:
    """Time the explain, classify and embeddings routes."""
    agent_history = workload.make_agent_history()
    time_requests("`explain`, short", router, make_chat_bodies(hard_prompts, 200), EXPLAIN_PATH)
    time_requests("`explain`, 70 KB", router, make_chat_bodies(hard_prompts, 50, agent_history), EXPLAIN_PATH)
    time_requests("Classify route, short", router, make_chat_bodies(hard_prompts, 200), CLASSIFY_PATH)
    bodies = [{"messages": body["messages"]} for body in make_chat_bodies(hard_prompts, 50, make_long_history(200))]
    time_requests("Classify route, 200 messages", router, bodies, CLASSIFY_PATH)
    bodies = [{"input": prompt} for prompt in islice(hard_prompts, 30)]
    time_requests("Embeddings, one sentence", router, bodies, "/v1/embeddings")


def time_short_requests_during_large_request(router: rig.Server) -> None:
    """Time short requests while the router scans an uncached 5 MB tool result."""
    large_body = make_tool_result_body(5_000_000, "large")
    latencies_ms = []
    router.reset_connection()
    with ThreadPoolExecutor(1) as executor:
        large_request = executor.submit(router.send_request, large_body, connection=router.create_connection())
        while not large_request.done():
            response = router.send_request(workload.make_chat_body(next(easy_prompts)) | {"model": "local"})
            latencies_ms.append(1000 * response.total_seconds)
        large_request.result()
    median_ms = statistics.median(latencies_ms)
    print(f"| Short requests during a new 5 MB tool result | {median_ms:.1f} ms | | worst {max(latencies_ms):.0f} ms |")


def time_commands(state_directory: Path) -> None:
    """Time each of `COMMANDS` with the config in `state_directory`."""
    environment = os.environ | {
        "IVY_ROUTER_HOME": str(state_directory),
        "HOME": str(state_directory),
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache")),
    }
    for command in COMMANDS:
        durations_seconds = []
        for _ in range(COMMAND_RUN_COUNT):
            start_time = time.perf_counter()
            subprocess.run([rig.ROUTER_EXECUTABLE, *command.split()], env=environment, capture_output=True, check=True)
            durations_seconds.append(time.perf_counter() - start_time)
        print(f"| `ivy-router {command}` | {statistics.median(durations_seconds):.2f} s | | |", flush=True)


def time_workspace(upstream: rig.Server, file_count: int, *, include_commands: bool = False) -> None:
    """Time requests to a new router whose workspace has `file_count` skill files."""
    with tempfile.TemporaryDirectory() as workspace_directory:
        write_workspace(Path(workspace_directory), file_count)
        with rig.run_router(upstream, workspace=workspace_directory) as router:
            name = f"Workspace of {file_count:,} files"
            time_requests(f"{name}, first request, at once", router, make_chat_bodies(easy_prompts, 1))
            time_requests(f"{name}, later", router, make_chat_bodies(easy_prompts, 200))
            if include_commands:
                time_commands(router.state_directory)


def main() -> None:
    """Print the timings as a Markdown table."""
    print("| | median time | mean CPU | answered by |\n|---|---|---|---|")
    with rig.run_upstream() as upstream:
        with rig.run_router(upstream) as router:
            time_histories(router)
            time_tool_results(router)
            time_other_routes(router)
            time_short_requests_during_large_request(router)
        time_workspace(upstream, LARGE_WORKSPACE_FILE_COUNT)
        time_workspace(upstream, SMALL_WORKSPACE_FILE_COUNT, include_commands=True)


if __name__ == "__main__":
    main()
