"""One `promptfoo eval`, with its grading models behind `judge.cjs`."""

import json
import threading
from pathlib import Path

from dsh_dataset_loader import Assertion
from dsh_provider.masking import Masker

from ..judge import Providers
from .cli import GradingError, Promptfoo, scratch
from .install import JS
from .rows import Json, error_of

_JSON_VERDICT = ("llm-rubric", "trajectory:goal-success")


class GradingModels:
    """The grading models of an eval. Its config, which promptfoo stores, holds only their index."""

    def __init__(self) -> None:
        self.providers: list[Providers] = []

    def wrap(self, providers: Providers, assertion: Assertion) -> Json:
        if providers not in self.providers:
            self.providers.append(providers)
        config: Json = {"index": self.providers.index(providers)}
        config["name"] = next(iter(providers.values()))["id"]
        if assertion.base_type in _JSON_VERDICT:
            # Without a threshold, promptfoo would pass any score above 0.
            config["verdictKeys"] = ["pass"] if assertion.threshold is None else ["pass", "score"]
        return {"id": f"file://{JS / 'judge.cjs'}", "config": config}


def evaluate(
    promptfoo: Promptfoo,
    config: Json,
    folder: Path,
    models: GradingModels,
    masker: Masker,
    stop: threading.Event,
    *,
    keep: bool,
) -> list[Json]:
    """The rows of results. `keep` adds the eval to the history. Raises `GradingError`."""
    output = folder / "output.json"
    (folder / "suite.json").write_text(json.dumps(config))
    judges = {
        "library": str(promptfoo.installation.library),
        "providers": models.providers,
        "keys": [key for key in masker.keys if key in json.dumps(models.providers)],
    }
    arguments = ["eval", "--config", "suite.json", "--output", output.name, "--no-cache"]
    arguments += [
        "--no-table",
        "--no-progress-bar",
        "--no-share",
        *([] if keep else ["--no-write"]),
    ]
    said = promptfoo.run(arguments, folder, stop, {"DSH_EVALS_JUDGES": json.dumps(judges)})
    try:
        return list(json.loads(output.read_bytes())["results"]["results"])
    except (OSError, ValueError, LookupError):
        raise GradingError(f"promptfoo broke: {masker.text(said.strip())[-1500:]}") from None


def ask_judge(
    promptfoo: Promptfoo, provider: Json, masker: Masker, stop: threading.Event
) -> tuple[bool, str | None]:
    """Have a plainly right answer graded. Returns whether it passed, and any error."""
    models, rubric = GradingModels(), Assertion(type="llm-rubric", value="Says hello.")
    wrapped = models.wrap({"text": provider}, rubric)
    test = {"assert": [{"type": rubric.type, "value": rubric.value, "provider": wrapped}]}
    config = {"prompts": ["Hello there!"], "providers": ["echo"], "tests": [test]}
    with scratch() as folder:
        (row,) = evaluate(promptfoo, config, folder, models, masker, stop, keep=False)
    return row["success"], error_of(row)
