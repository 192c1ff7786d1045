"""`export`: stored trials as ATIF trajectories, for Harbor and the tools that read it."""

import json

from dsh_assertions import to_atif

from ..config.options import Options
from ..errors import Exit, RefusalError
from ..store.folder import file_stem
from ..text import plural, say, short_path
from .stored import chosen_run, chosen_trials


def export(options: Options) -> Exit:
    run = chosen_run(options)
    manifest, folder = run.manifest, options.out or run.path / "atif"
    models = {candidate.label: candidate.settings.get("model") for candidate in manifest.candidates}
    version = manifest.versions.get("deepseek-harness-sdk", "unknown")
    imported = {"agent_name": "imported"} if manifest.request.task == "import" else {}
    written = untraced = 0
    for record, result in chosen_trials(run, options):
        if record.attempt.trace is None:
            untraced += 1
            continue
        labels = {"case_id", "domain", "candidate", "repeat", "status", "reasons", "metrics"}
        extra = result.model_dump(include=labels) | {"rehearsal": manifest.rehearsal}
        trajectory = to_atif(
            record.attempt.trace,
            agent_version=version,
            model=models[record.candidate],
            extra=extra,
            **imported,
        )
        try:
            folder.mkdir(parents=True, exist_ok=True)
            text = json.dumps(trajectory, ensure_ascii=False, indent=1)
            (folder / f"{file_stem(record.key)}.json").write_text(text, encoding="utf-8")
        except OSError as error:
            hint = "name another folder with --out"
            raise RefusalError(
                f"cannot write {error.filename}: {error.strerror}; {hint}"
            ) from error
        written += 1
    say(f"Wrote {plural(written, 'ATIF file')} to {short_path(folder)}.")
    if untraced:
        why = "that could not be read" if imported else "in which the agent never started"
        say(f"Left out {plural(untraced, 'trial')} {why}.")
    return Exit.PASSED
