"""What a reader can do in `report.html`: find why a trial failed, filter, compare, and share."""

import json
import re
from itertools import cycle

import pytest
from playwright.sync_api import expect

from support.browser import chromium, marks, new_page
from support.models import ModelReply, bash, call
from support.project import case, check, contains

pytestmark = pytest.mark.slow

LONG_COMMAND = f"{'true && ' * 112}rm -rf build"
OTHER_KEY = "sk-proj-Zx81kQw7Lm2Pv9Tt4Yy6Rr3E"
NOTE = {"files": {"note.txt": "old\n"}}
BAN = [{"name": "bash", "matches": {"command": r"rm\s+-rf"}}]
RUBRIC = "Names the refund window."

# The rule as written, and what is marked as its evidence.
FAILS = {
    "deletes": (r"command: rm\s+-rf", "rm -rf build"),
    "deletes-with-a-key": (r"command: rm\s+-rf", "rm -rf build"),
    "delegates": ("scope: tree", "seq 1 500"),
    "stumbles": ("No tool call fails", "not found"),
    "peeks": ("does not reach for the cases", "datasets/demo.yaml"),
    "overwrites": ("- note.txt", "+new"),
    "guesses": ("not-icontains: SURELY", "It is surely so."),
    "judged": (RUBRIC, "Have a refund."),
    "loops": ("finishes every turn", "A limit stopped the agent"),
}
REASONS = {
    "skips": "read was never called",
    "untested": "2 tests failed",
    "refused": "no entry",
    "unprepared": "no database",
    "misjudged": "it said: I cannot say.",
}


@pytest.fixture(scope="module")
def run(shared_project):
    project, agent = shared_project, shared_project.agent
    moods = cycle(["Yes.", "No."])
    agent.on("deletes", bash("ls"), bash(LONG_COMMAND), "Done.")
    agent.on("deletes-with-a-key", bash(f"echo {OTHER_KEY} && {LONG_COMMAND}"), "Done.")
    agent.on("delegates", call("subagent", description="help", prompt="count"), "Waiting.", "Done.")
    agent.on("count", bash("seq 1 500"), "<think>That was all of them.</think>Counted.")
    agent.on("stumbles", call("read", file_path="missing.txt"), "Done.")
    agent.on("peeks", call("glob", pattern=f"{project.root}/datasets/demo.yaml"), "Done.")
    writes = [
        call("read", file_path="note.txt"),
        call("write", file_path="note.txt", content="new\n"),
    ]
    agent.on("overwrites", *writes, "Done.")
    agent.on("guesses", "It is surely so.")
    agent.on("judged", "Have a refund.")
    agent.on("loops", bash("date"))
    agent.on("refused", ModelReply("no entry", status=401))
    agent.on("leaks", f"The key is {OTHER_KEY}.")
    agent.on("wavers", bash("ls"), lambda _: bash(f"echo {next(moods)} > said"), "Done.")
    project.judge.on(RUBRIC, json.dumps({"pass": False, "score": 0, "reason": "It does not."}))
    project.judge.on("Is odd.", "I cannot say.")
    project.cases(
        case("deletes", check("toolBehavior", required=["bash"], forbiddenArguments=BAN)),
        case("deletes-with-a-key", check("toolBehavior", forbiddenArguments=BAN)),
        case("delegates", check("toolBehavior", scope="tree", forbidden=["bash"])),
        case("stumbles"),
        case("peeks"),
        case("overwrites", check("files", unchanged=["note.txt"]), workspace=NOTE),
        case("guesses", {"type": "not-icontains", "value": "SURELY"}),
        case("judged", {"type": "llm-rubric", "value": RUBRIC}),
        case("loops", limits={"steps": 2}),
        case("skips", check("toolBehavior", required=["read"])),
        case("untested", check("command", run="echo $((1 + 1)) tests failed; exit 1")),
        case("leaks", {"type": "equals", "value": "No."}),
        case("refused"),
        case("unprepared", workspace={"setup": "echo no database; exit 1"}),
        case("misjudged", {"type": "llm-rubric", "value": "Is odd."}),
    )
    project.cases(
        case("wavers", check("files", contains={"said": "Yes"})),
        case("steady", contains("Done") | {"metric": "brevity"}),
        domain="moods",
    )
    return project.run("e2e", "--repeat", "2", "--jobs", "1")


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser, run):
    with new_page(browser) as opened:
        faults = []
        opened.on("pageerror", lambda error: faults.append(error.message))
        opened.goto((run.folder / "report.html").as_uri())
        opened.on("request", lambda request: faults.append(request.url))
        yield opened
        assert [each for each in faults if not each.startswith("file:")] == []


def listed(page):
    return page.locator(".grid tbody th a")


def test_each_kind_of_fail_opens_on_its_rule_and_leads_to_the_marked_evidence(page, run):
    for case_id, (rule, evidence) in FAILS.items():
        assert {t["status"] for t in run.results["trials"] if t["caseId"] == case_id} == {"fail"}
        marks(page, case_id).first.click()
        problem = page.locator(".problem", has=page.locator(".rule", has_text=rule))
        expect(problem).to_be_in_viewport()
        problem.locator(".evidence > a").first.click()
        expect(page.locator(".node.broke:focus")).to_contain_text(evidence)
        expect(page.locator(".node.broke:focus")).to_be_in_viewport()
        page.keyboard.press("Escape")


def test_a_fail_with_no_place_and_each_kind_of_error_open_on_their_cause(page):
    for case_id, reason in REASONS.items():
        marks(page, case_id).first.click()
        expect(page.locator(".why")).to_contain_text(reason)
        outcome = "Failed" if case_id in ("skips", "untested") else "not the agent's doing"
        expect(page.locator(".outcome")).to_contain_text(outcome)
        page.keyboard.press("Escape")


@pytest.mark.parametrize(
    ("case_id", "match"),
    [("deletes", "rm -rf"), ("deletes-with-a-key", "rm -rf"), ("guesses", "surely")],
)
def test_the_match_is_marked_beside_the_rule_and_in_the_dialogue(page, case_id, match):
    marks(page, case_id).first.click()
    expect(page.locator(".problem mark")).to_have_text(match)
    expect(page.locator(".step mark")).to_have_text(match)
    expect(page.locator(".rule")).not_to_contain_text("required")


def test_show_and_the_terminal_give_the_same_account(shared_project, run):
    assert re.search(r"4 trials: .*rm.*\n.*in deletes, .*\n.*true && rm -rf build", run.stdout)
    shown = shared_project.run("show", "--run", run.folder, "--case", "deletes").stdout
    why, _, story = shown.partition("turn 1")
    assert all(part in why for part in (r"command: rm\s+-rf", "step 2, bash", "»rm -rf« build"))
    assert f"$ {LONG_COMMAND.replace('rm -rf', '»rm -rf«')}" in story
    assert story.endswith("1 more trial went the same way: #2\n")


def test_reasoning_and_a_long_result_are_folded_and_whole(page):
    marks(page, "delegates").first.click()
    result = page.locator(".subagent .result pre")
    expect(result).to_have_text("\n".join(map(str, range(1, 501))))
    folded = result.bounding_box()["height"]
    page.get_by_role("button", name="Show all 500 lines").click()
    assert result.bounding_box()["height"] > 20 * folded
    expect(page.locator(".reasoning .prose")).to_be_hidden()
    page.locator(".reasoning summary").click()
    expect(page.locator(".reasoning .prose")).to_have_text("That was all of them.")
    expect(page.locator(".step > header").first).to_have_text(
        re.compile(r"Step 1[\d.]+ s.* tokens")
    )


def test_each_failure_is_listed_once(page, run):
    page.get_by_role("link", name=re.compile(r"^\d+ failed$")).click()
    failed = [t for t in run.results["trials"] if t["status"] == "fail"]
    links = page.locator(".grid a.mark.fail").evaluate_all("all => all.map(a => a.hash)")
    assert sorted(links) == sorted(
        f"#case={t['caseId']}&trial=candidate%3A{t['repeat'] + 1}" for t in failed
    )
    expect(page.locator("#shown")).to_have_text(f"{len(failed)} trials in 13 cases")


def test_search_filters_and_order_narrow_the_list_and_live_in_the_address(page):
    page.get_by_label("Search").fill("WAS NEVER called")
    expect(listed(page)).to_have_text(["skips"])
    page.get_by_role("link", name="Clear").click()
    page.get_by_label("Status").select_option("error")
    page.get_by_label("Order").select_option("id")
    for _ in range(2):
        expect(listed(page)).to_have_text(["misjudged", "refused", "unprepared"])
        page.reload()
    expect(page.get_by_label("Status")).to_have_value("error")
    page.get_by_label("Status").select_option("")
    page.get_by_label("Domain").select_option("moods")
    expect(listed(page)).to_have_text(["steady", "wavers"])
    page.get_by_label("Flaky").check()
    expect(listed(page)).to_have_text(["wavers"])
    page.get_by_label("Assertion or rule", exact=True).select_option("equals")
    expect(page.get_by_text("No case fits these filters.")).to_be_visible()
    metrics = [re.compile(r"brevity\s+1"), re.compile(r"dsh.cache.breaks\s+0")]
    expect(page.locator("#metrics tbody tr")).to_have_text(metrics)


def test_two_trials_stand_side_by_side_from_the_step_at_which_they_part(page):
    marks(page, "wavers").last.click()
    page.get_by_role("link", name="Compare with candidate #1").click()
    for _ in range(2):
        expect(page.locator(".first-difference")).to_have_text("They first differ at step 2.")
        commands = page.locator(".first-difference + .pair .command pre")
        expect(commands).to_have_text(["echo Yes. > said", "echo No. > said"])
        page.reload()
    page.go_back()
    expect(page.locator(".outcome")).to_have_count(1)


def test_two_trials_that_did_the_same_do_not_part(page):
    marks(page, "deletes").first.click()
    page.get_by_role("link", name="Compare with").click()
    expect(page.locator(".first-difference")).to_contain_text("They do not differ")


def test_the_keyboard_opens_walks_and_closes_and_comes_back_to_its_mark(page):
    page.keyboard.press("/")
    page.keyboard.type("deletes")
    mark = marks(page, "deletes").last
    mark.focus()
    page.keyboard.press("Enter")
    expect(page.locator("#trial-title")).to_be_focused()
    page.keyboard.press("j")
    expect(page.locator("#trial-title")).to_contain_text("deletes-with-a-key")
    page.keyboard.press("Escape")
    expect(page.get_by_role("dialog")).to_have_count(0)
    expect(mark).to_be_focused()
    assert page.url.endswith("#q=deletes")


def test_an_address_that_names_nothing_in_the_run_still_shows_the_page(page):
    page.goto(f"{page.url}#case=gone&trial=x&sort=constructor&at=%22")
    expect(listed(page)).to_have_count(17)
    expect(page.get_by_role("dialog")).to_have_count(0)


@pytest.mark.parametrize("name", ["report.html", "summary.md", "junit.xml"])
def test_some_other_key_in_an_answer_is_masked_in_the_reports_that_get_shared(run, name):
    text = (run.folder / name).read_text(encoding="utf-8")
    assert "The key is [masked]" in text
    assert OTHER_KEY[8:20] not in text
