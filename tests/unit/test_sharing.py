from dsh_evals.reports.sharing import mask_for, masked_result
from dsh_evals.store import Manifest, Problem, TrialResult
from dsh_evals.store.failed_calls import FailedCall

TOKEN = "ghp_" + "s41d" * 6


def test_a_secret_in_a_files_name_or_a_call_is_masked_for_the_reports():
    path = f"out/{TOKEN}.txt"
    result = TrialResult(
        case_id="a",
        domain="d",
        candidate="c",
        repeat=0,
        status="fail",
        changed_files={path: "added"},
        failed_calls=[
            FailedCall(tool="bash", error=TOKEN, is_tool_error=False, worked_later=False)
        ],
        call_excerpts=f"bash login {TOKEN}",
        result_excerpts=f"bad {TOKEN}",
        problems=[Problem(cause="dsh.files.onlyChanged", text=f"added {path}", paths=[path])],
    )
    masked = masked_result(result, mask_for(Manifest()))
    assert TOKEN not in masked.model_dump_json()
    assert list(masked.changed_files) == masked.problems[0].paths == ["out/[masked].txt"]
