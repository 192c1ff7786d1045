"""The floor: the SDK alone on warm runtimes, with no isolation, no checks and no report.

Where the agent changes files, it does the least that any harness must: it puts the fixture back
before each trial, and runs the hidden tests after it.
"""

import json
import queue
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from deepseek_harness import DeepSeekHarness

JOBS = 4


def main(
    base_url: str,
    fixture: str,
    prompts: list[str],
    efforts: list[str | None],
    profile: str = "sdk",
    hidden: str | None = None,
    test: str = "",
) -> None:
    """Each of the `efforts` is a candidate, with runtimes of its own that are never replaced."""
    queues: list[queue.SimpleQueue[str | None]] = [queue.SimpleQueue() for _ in efforts]
    for waiting in queues:
        for prompt in [*prompts, *[None] * JOBS]:
            waiting.put(prompt)

    def work(slot: int) -> None:
        effort, waiting = efforts[slot % len(efforts)], queues[slot % len(efforts)]
        with tempfile.TemporaryDirectory(dir=Path.cwd()) as folder:
            home, patch = Path(folder, "home"), Path(folder, "route.yml")
            workspace = shutil.copytree(fixture, Path(folder, "work")) if hidden else fixture
            patch.write_text(json.dumps([_router(base_url, effort, profile)]))
            home.mkdir()
            with DeepSeekHarness(
                provider="bare",
                model="scripted",
                reasoning_effort=effort,
                profile=profile,
                initialize_timeout_seconds=60,  # As ours. The SDK's 30 is short on a busy machine.
                cwd=str(workspace),
                dsh_home=str(home),
                patches=(str(patch),),
                env={"BARE_KEY": "EMPTY", "DSH_TELEMETRY_DISABLED": "1"},
            ) as harness:
                while prompt := waiting.get():
                    if "42" not in harness.run(prompt).final_response:
                        raise RuntimeError(f"no answer to {prompt}")
                    if hidden:
                        shutil.copytree(hidden, workspace, dirs_exist_ok=True)
                        subprocess.run(
                            test, shell=True, cwd=workspace, check=True, capture_output=True
                        )
                        _put_back(fixture, Path(workspace))

    with ThreadPoolExecutor(JOBS) as pool:
        list(pool.map(work, range(JOBS)))


def _router(base_url: str, effort: str | None, profile: str) -> dict[str, Any]:
    levels = {"reasoningEfforts": {"low": "low", "high": "high"}} if effort else {}
    route = {
        "api": "openai-completions",
        "baseURL": base_url,
        "apiKeyEnv": "BARE_KEY",
        "compat": {"supportsDeveloperRole": False, "maxTokensField": "max_tokens"},
        "models": [{"id": "scripted", **levels}],
    }
    row = {"id": "llm-pi-ai", "config": {"providers": {"bare": route}}}
    return row if profile == "sdk" else {"insert": [row | {"name": "@deepseek-ai/dsh-llm-pi-ai"}]}


def _put_back(fixture: str, workspace: Path) -> None:
    for file in workspace.iterdir():
        file.unlink()
    shutil.copytree(fixture, workspace, dirs_exist_ok=True)


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
