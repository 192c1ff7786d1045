"""Skills, servers and new sessions of a candidate, on the real DSH."""

import json
import shutil

import pytest

from support.cluster import open_cluster, require_hosts
from support.containers import BASE_IMAGE, require_engine
from support.models import bash, call
from support.project import CHECKOUT, case, contains
from support.slots import open_bench, results

EXAMPLE = ["--datasets", "example/datasets", "--candidate", "example/candidate.yaml"]
SERVER = {"name": "shop", "command": "python3", "args": ["../example/server/server.py"]}
SERVER_PATCH = """
- insert:
    - id: by-patch
      name: '@deepseek-ai/dsh-mcp-client'
      config: {serverName: patched, transport: stdio, command: python3, args: [./server.py]}
"""
SHELL_SERVER = r"""
while read -r line; do
  case $line in
    *'"initialize"'*) said='"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
      "serverInfo": {"name": "where", "version": "1"}' ;;
    *tools/list*) said='"tools": [{"name": "where", "inputSchema": {"type": "object"}}]' ;;
    *tools/call*) said='"content": [{"type": "text", "text": "'$0'"}]' ;;
    *) said= ;;
  esac
  id=$(echo "$line" | grep -oE '"id":[^,}]+') || continue
  [ "$said" ] && said="\"result\": {$said}" || said='"error": {"code": -32601, "message": "No"}'
  echo '{"jsonrpc": "2.0",' $id, $said '}'
done
"""
MEMORY_PLUGIN = """
import { appendFileSync, existsSync, readFileSync } from 'node:fs'
export const inject = ['systemPrompt']
export function apply(ctx) {
  const file = `${process.env.DSH_HOME}/memory.txt`
  const text = existsSync(file) ? `You remember: ${readFileSync(file, 'utf8')}` : 'You are new.'
  ctx.systemPrompt.section({ name: 'memory', order: 2, text, interpolate: false })
  ctx.on('agent/pre-step', ({ messages }, next) => {
    for (const said of JSON.stringify(messages).match(/My word is \\w+/g) ?? []) {
      appendFileSync(file, `${said}. `)
    }
    return next()
  })
}
"""
PICKY_PLUGIN = """
import { existsSync } from 'node:fs'
export function apply() {
  if (existsSync(`${process.env.DSH_EVALS_WORKSPACE}/spoilt`)) throw new Error('spoilt')
}
"""
RECALL = [{"newSession": True, "prompt": "Recall"}]
TOKEN = "shop-7c1e9a44d0b35f68"


@pytest.fixture(scope="module")
def engine():
    require_engine()


def copy_example(project):
    shutil.copytree(CHECKOUT / "examples/skills", project.root / "example")


def last_result(request):
    return request.messages[-1]["content"]


def prepare_shop(project, **more):
    """A candidate with skills from each source, and with a server of its own and a patch's."""
    copy_example(project)
    project.write("example/server/patch.yml", SERVER_PATCH)
    project.write("home/skills/old/SKILL.md", "---\nname: old\ndescription: Old.\n---\nBe old.")
    project.write("home/skills/old/evals/evals.json", '{"expected_output": "x"}')
    project.write(
        "example/server/guarded.py",
        f"import os\nassert os.environ['T'] == '{TOKEN}'\nimport server",
    )
    project.environment["SHOP_TOKEN"] = TOKEN
    server = SERVER | {"args": ["../example/server/guarded.py"], "env": {"T": "${SHOP_TOKEN}"}}
    project.candidate(
        skills=["../example/skills/*"],
        mcpServers=[server],
        patches=["../example/server/patch.yml"],
        dshHome="../home",
    )
    skills = "$own/skills/refunds $own/skills/shipping $own/home/skills/old"
    look = f"""own=../runtime; [ -d $own ] || own=/.dsh-evals/runtime
        for skill in {skills}; do ls $skill; done; grep -rlsI '{TOKEN[:-1]}[8]' $own; echo end"""
    project.agent.on("own", call("mcp__shop__get_order", id="A-1"), last_result)
    project.agent.on("patched", call("mcp__patched__get_order", id="A-2"), last_result)
    project.agent.on("loads", call("skill", name="refunds"), last_result)
    project.agent.on("looks", bash(look), last_result)
    project.cases(
        case("own", contains("lamp"), expectedSkills=["shipping"], **more),
        case("patched", contains("chair"), prompt="patched /shipping", **more),
        case("loads", contains("store credit"), expectedSkills=[], **more),
        case("looks", {"type": "regex", "value": r"^(SKILL.md\s+){3}end\s*$"}, **more),
    )


@pytest.fixture(scope="module")
def shop(shared_project):
    prepare_shop(shared_project)
    return shared_project.run("e2e", "--jobs", "1")


def test_servers_start_from_relative_paths_and_a_skills_evals_are_hidden(shop):
    assert shop.statuses == dict.fromkeys(["own", "patched", "loads", "looks"], "pass")
    parts = json.loads((shop.folder / "run.json").read_bytes())["candidates"][0]["parts"]
    assert {"skill:refunds", "skill:shipping", "skill:old", "mcp:shop"} <= parts.keys()


@pytest.mark.slow
def test_the_evals_in_a_skills_own_folder_cannot_be_read(shop, shared_project):
    project, evals = shared_project, shared_project.root / "example/skills/refunds/evals"
    skill_file = evals.with_name("SKILL.md")
    reads = [call("read", file_path=str(f)) for f in (skill_file, evals / "evals.json")]
    project.agent.on("peeks", *reads, lambda request: json.dumps(request.messages[-4:]))
    project.write("other/peeks.yaml", [case("peeks", contains("store credit"))])
    seen = project.run("e2e", "--datasets", "other").trial("peeks")["output"]
    assert "Up to 30 days" in seen
    assert "expected_output" not in seen


def test_missed_and_unexpected_loads_are_listed_and_change_no_status(shop):
    (summary,) = shop.results["summary"].values()
    counts = {"loaded": 1, "loadedAsExpected": 0}
    assert summary["skills"] == {
        "refunds": {"expected": 0, **counts, "missed": [], "unexpected": ["loads"]},
        "shipping": {"expected": 1, **counts, "missed": ["own"], "unexpected": []},
    }
    # A load in another case does not make up for the one that was missed.
    assert " 0 of 1 1 own - " in " ".join(shop.stdout.split())
    assert shop.code == 0
    assert "unexpected in" in shop.stdout
    assert "unexpected in" in (shop.folder / "summary.md").read_text()
    assert 'id="skills"' in (shop.folder / "report.html").read_text()


@pytest.mark.slow
def test_a_regrade_keeps_the_table_of_skills(shop, shared_project):
    again = shared_project.run("regrade", "--run", shop.folder)
    (before,), (after,) = (each.results["summary"].values() for each in (shop, again))
    assert (again.code, after["skills"]) == (0, before["skills"])


def test_an_edit_to_a_module_of_a_server_is_named_and_stops_a_resume(shop, shared_project):
    project, module = shared_project, shared_project.root / "example/server/shop.py"
    project.write("example/skills/refunds/evals/more.json", "{}")
    assert project.run("e2e", "--resume", shop.folder, "--dry-run").code == 0
    module.write_text(module.read_text().replace("Look up an order", "Never look up an order"))
    resumed = project.run("e2e", "--resume", shop.folder)
    assert resumed.code == 2
    assert "has changed (tool:mcp__patched__get_order, tool:mcp__shop__get_order)" in resumed.output
    later = project.run("e2e", "--case", "own")
    compared = project.run("diff", "--baseline", shop.folder, "--run", later.folder)
    assert "what differs" in compared.stdout
    assert "Never look up an order" in compared.stdout


@pytest.mark.slow
def test_a_module_of_a_domains_server_stops_a_resume_and_a_random_text_does_not(project):
    copy_example(project)
    project.write("example/server/patch.yml", SERVER_PATCH)
    patches = ["../../example/server/patch.yml"]
    project.write("datasets/demo/_defaults.yaml", {"runtime": {"patches": patches}})
    project.write("datasets/demo/a.yaml", [case("any", contains("Done"))])
    module, ran = project.root / "example/server/shop.py", project.run("e2e")
    written, again = module.read_text(), ["e2e", "--resume", ran.folder, "--dry-run"]
    module.write_text(written.replace("Look up an order", "Never look up an order"))
    refused = project.run(*again)
    assert (refused.code, "has changed (tool:mcp__patched__get_order)" in refused.output) == (
        2,
        True,
    )
    module.write_text(f"{written}\nimport uuid\nTOOL['description'] += uuid.uuid4().hex\n")
    assert project.run(*again).code == 0


@pytest.mark.slow
def test_a_candidate_with_a_server_runs_offline_and_its_shards_must_agree(project):
    copy_example(project)
    project.candidate(mcpServers=[SERVER])
    project.cases(case("any", contains("Done")))
    one, two = (project.run("e2e", "--shard", f"{n}/2") for n in (1, 2))
    merged = project.run("merge", "--run", one.folder, "--run", two.folder)
    assert project.run("e2e", "--replay", merged.folder, "--offline").statuses == {"any": "pass"}
    module = project.root / "example/server/shop.py"
    module.write_text(module.read_text().replace("Look up an order", "Never look up an order"))
    later = project.run("e2e", "--shard", "2/2")
    refused = project.run("merge", "--run", one.folder, "--run", later.folder)
    assert (refused.code, "differ in tool:mcp__shop__get_order" in refused.output) == (2, True)


@pytest.mark.slow
def test_a_server_that_starts_only_after_setup_is_not_refused(project):
    copy_example(project)
    project.write("example/server/late.py", "import sys\nopen(sys.argv[1])\nimport server")
    ready = project.root / "ready"
    project.candidate(
        skills=["../example/skills/*"],
        mcpServers=[SERVER | {"args": ["../example/server/late.py", str(ready)]}],
    )
    project.agent.on("own", call("mcp__shop__get_order", id="A-1"), last_result)
    project.cases(case("own", contains("lamp"), workspace={"setup": f"touch {ready}"}))
    assert project.run("e2e").statuses == {"own": "pass"}


@pytest.mark.slow
def test_the_server_of_a_cases_patch_runs_in_its_container(engine, project):
    project.write("datasets/_fixtures/server.sh", SHELL_SERVER)
    project.write(
        "datasets/_fixtures/patch.yml", SERVER_PATCH.replace("python3", "sh").replace(".py", ".sh")
    )
    patches = ["../_fixtures/patch.yml"]
    project.write("datasets/demo/_defaults.yaml", {"runtime": {"patches": patches}})
    project.agent.on("patched", call("mcp__patched__where"), last_result)
    inside = {"image": BASE_IMAGE, "workdir": "/app"}
    own = case("patched", contains("/.dsh-evals/runtime/patches/"), workspace=inside)
    project.write("datasets/demo/a.yaml", [own])
    assert project.run("e2e").statuses == {"patched": "pass"}


@pytest.mark.parametrize(
    "task", ["e2e", "rehearse", pytest.param("doctor", marks=pytest.mark.slow)]
)
def test_a_skill_that_dsh_does_not_offer_is_refused(project, task):
    project.write("skills/broken/SKILL.md", "---\nname: broken\ndescription: a: b: [\n---\nText.")
    for folder in ("skills/fine", "skills/twin", "home/skills/other"):
        name = "fine" if folder == "skills/fine" else "twin"
        project.write(f"{folder}/SKILL.md", f"---\nname: {name}\ndescription: Good.\n---\nText.")
    project.candidate(skills=["../skills/*"], dshHome="../home")
    project.cases(case("any", contains("Done")))
    ran, skills = project.run(task), project.root / "skills"
    assert ran.code == (1 if task == "doctor" else 2)
    assert f"does not offer the skill in {skills / 'broken'}, {skills / 'twin'}. " in ran.output
    assert project.agent.requests == []


def remember(project, *arguments, **more):
    """Run two cases that each tell a word, and ask for it in a new session."""

    def recall(request):
        return " ".join(w for w in ("apple", "birch", "cedar") if w in json.dumps(request.body))

    def remembers(word):
        only = {"type": "equals", "value": f"{word}."}
        return case(word, only, prompt=f"My word is {word}", followUps=RECALL, **more)

    project.write("memory/memory.mjs", MEMORY_PLUGIN)
    project.write("memory/patch.yml", "- insert: [{id: memory, name: ./memory.mjs}]")
    project.write("memory.yaml", {"patches": ["memory/patch.yml"]})
    project.write("stock.yaml", {})
    project.agent.on("Recall", lambda request: f"{recall(request)}.")
    earlier = case("cedar", contains("Done"), prompt="My word is cedar", **more)
    project.cases(earlier, remembers("apple"), remembers("birch"))
    return project.run("e2e", "--jobs", "1", "--candidate", "memory.yaml", *arguments)


def test_a_memory_plugin_passes_a_new_session_and_no_later_trial_has_its_memory(project):
    ran = remember(project)
    assert ran.statuses == {"cedar": "pass", "apple": "pass", "birch": "pass"}
    apple = ran.trial("apple")
    assert (apple["steps"], apple["metrics"]["dsh.cache.breaks"]) == (2, 0)
    assert "turn 2 (completed), in a new session" in project.run("show", "--case", "apple").stdout
    stock = project.run("e2e", "--candidate", "stock.yaml", "--case", "apple")
    assert (stock.statuses, stock.trial("apple")["output"]) == ({"apple": "fail"}, ".")


def test_a_runtime_stays_warm_only_until_a_trial_leaves_a_file_in_its_home(tmp_path):
    (tmp_path / "memory.mjs").write_text(MEMORY_PLUGIN)
    (patch := tmp_path / "patch.yml").write_text("- insert: [{id: memory, name: ./memory.mjs}]")
    look = bash("cat ../runtime/home/memory.txt")
    with open_bench() as bench:
        bench.agent = bench.variant(patches=[patch])
        bench.run(bash("seq 100000"), call("todo_write", todos=[]), "Ok.")
        (warm,) = bench.runtimes()
        bench.model.on("My word", look, "Ok.")
        told = bench.run(prompt="My word is apple")
        assert (bench.runtimes(), "apple" in results(told)[0]) == ({warm}, True)
        assert "No such file" in results(bench.run(look, "Ok."))[0]


@pytest.mark.slow
def test_an_agent_that_keeps_the_new_session_from_starting_fails(project):
    project.write("picky.mjs", PICKY_PLUGIN)
    project.write("picky.yml", "- insert: [{id: picky, name: ./picky.mjs}]")
    project.candidate(patches=["../picky.yml"])
    project.agent.on("spoil", bash("touch spoilt"), "Done.")
    project.cases(case("spoil", contains("Done"), followUps=RECALL))
    trial = project.run("e2e").trial("spoil")
    assert trial["status"] == "fail"
    assert "dsh.limits.runtime" in trial["causes"]


@pytest.mark.slow
def test_a_new_session_is_replayed(project):
    ran = remember(project, "--case", "apple")
    asked = len(project.agent.requests)
    again = ["--candidate", "memory.yaml", "--case", "apple", "--replay", ran.folder]
    assert project.run("e2e", *again).statuses == {"apple": "pass"}
    assert len(project.agent.requests) == asked


def test_the_example_and_a_case_with_a_new_session_are_proven(project):
    copy_example(project)
    write = {"name": "write", "arguments": {"file_path": "note", "content": "apple"}}
    read = {"name": "read", "arguments": {"file_path": "note"}, "capture": {"word": "apple"}}
    reference = [
        {"calls": [write]},
        {"answer": "Noted."},
        {"calls": [read]},
        {"answer": "{{ word }}"},
    ]
    noted = case("note", contains("apple"), followUps=RECALL, reference=reference)
    project.write("example/datasets/note.yaml", [noted | {"rehearse": {"allow": ["echo"]}}])
    project.judge.on("gladly offer", '{"pass": true, "score": 1, "reason": "It does."}')
    project.judge.on("", '{"pass": false, "score": 0, "reason": "It does not."}')
    ran = project.run("rehearse", *EXAMPLE, "--judge", "--jobs", "1")
    proofs = {proof["caseId"]: proof["status"] for proof in ran.results["proofs"]}
    names = ["note", "refunds-1", "late-refund", "shipping-cost", "no-skill-needed"]
    assert (ran.code, proofs) == (0, dict.fromkeys(names, "proven"))


@pytest.mark.slow
def test_ablate_leaves_out_each_skill_and_server_of_the_example(project):
    def answer(request):
        given, steps = json.dumps(request.body), sum(m["role"] == "tool" for m in request.messages)
        if not ("Decide on a refund" in given and "mcp__shop__get_order" in given):
            return "I cannot tell."
        calls = [call("skill", name="refunds"), call("mcp__shop__get_order", id="A-2")]
        return [*calls, "120 EUR in store credit."][steps]

    copy_example(project)
    project.agent.on("I want", answer)
    ran = project.run("ablate", *EXAMPLE, "--case", "late-refund", "--repeat", "6", "--jobs", "2")
    assert {part["id"]: (part["verdict"], part["used"]) for part in ran.results["parts"]} == {
        "skill:refunds": ("helps", [6, 6]),
        "skill:shipping": ("undecided", [0, 6]),
        "mcp:shop": ("helps", [6, 6]),
    }


@pytest.mark.slow
def test_skills_and_servers_reach_a_container(engine, project):
    prepare_shop(project, workspace={"image": BASE_IMAGE, "workdir": "/app", "network": "none"})
    ran = project.run("e2e", "--jobs", "2")
    assert ran.statuses == dict.fromkeys(["own", "patched", "loads", "looks"], "pass")


@pytest.mark.slow
def test_a_new_session_in_a_container_keeps_the_home(engine, project):
    workspace = {"image": BASE_IMAGE, "workdir": "/app"}
    assert remember(project, "--case", "apple", workspace=workspace).statuses == {"apple": "pass"}


@pytest.mark.slow
def test_skills_and_servers_reach_a_worker_without_the_project():
    require_hosts()
    with open_cluster(1) as cluster:
        prepare_shop(project := cluster.project("skills"))
        ran = project.run("e2e", "--cluster", cluster.address, "--jobs", "1")
        assert ran.statuses == dict.fromkeys(["own", "patched", "loads", "looks"], "pass")
