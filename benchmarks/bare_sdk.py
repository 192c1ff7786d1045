"""The floor: the SDK alone on warm runtimes, with no isolation, no checks and no report."""

import json
import queue
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from deepseek_harness import DeepSeekHarness


def main(base_url: str, workspace: str, cases: int, jobs: int) -> None:
    route = {
        "api": "openai-completions",
        "baseURL": base_url,
        "apiKeyEnv": "BARE_KEY",
        "compat": {"supportsDeveloperRole": False, "maxTokensField": "max_tokens"},
        "models": [{"id": "scripted"}],
    }
    prompts: queue.SimpleQueue[str | None] = queue.SimpleQueue()
    for prompt in [*(f"Read note {number}." for number in range(cases)), *[None] * jobs]:
        prompts.put(prompt)

    def work(_: int) -> None:
        with tempfile.TemporaryDirectory(dir=Path.cwd()) as home:
            patch = Path(home, "route.yml")
            patch.write_text(
                json.dumps([{"id": "llm-pi-ai", "config": {"providers": {"bare": route}}}])
            )
            with DeepSeekHarness(
                provider="bare",
                model="scripted",
                cwd=workspace,
                dsh_home=home,
                patches=(str(patch),),
                env={"BARE_KEY": "EMPTY", "DSH_TELEMETRY_DISABLED": "1"},
            ) as harness:
                while prompt := prompts.get():
                    if "42" not in harness.run(prompt).final_response:
                        raise RuntimeError(f"no answer to {prompt}")

    with ThreadPoolExecutor(jobs) as pool:
        list(pool.map(work, range(jobs)))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))
