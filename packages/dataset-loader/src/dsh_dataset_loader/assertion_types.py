"""Lists the assertion types that a dataset may use: ours, and those of promptfoo 0.126."""

OWN_TYPES = (
    "executionHealth",
    "toolBehavior",
    "rootMetrics",
    "files",
    "command",
    "check",
    "promptCache",
)
"""The checks that the loader knows by itself, as when promptfoo runs without dsh-evals.

The loader may not import the checks, so a test compares this list with them.
"""
OWN_WITH_TURN = ("toolBehavior", "rootMetrics", "files", "check")
"""Those of them that take a `turn`."""
OLDER_NAMES = ("executionHealth", "toolBehavior", "rootMetrics")
"""Also written as `type: javascript` with `value: file://…/assertions.js:<name>`."""

JUDGED = frozenset(
    "llm-rubric g-eval factuality model-graded-closedqa model-graded-factuality select-best"
    " context-faithfulness context-recall context-relevance conversation-relevance"
    " trajectory:goal-success".split()
)
"""Graded by a text model: the judge, unless the assertion names a provider."""

OTHER_MODEL = frozenset(
    "similar similar:cosine similar:dot similar:euclidean answer-relevance moderation classifier"
    " search-rubric agent-rubric pi".split()
)
"""Graded by a kind of model that the judge cannot stand in for."""

TRACED = frozenset(
    "trajectory:goal-success trajectory:tool-args-match trajectory:step-count"
    " trajectory:tool-sequence trajectory:tool-used trace-error-spans trace-span-count"
    " trace-span-duration".split()
)
"""Read the trial as spans."""

SCRIPTED = frozenset({"javascript", "python", "ruby"})
COMPARING = frozenset({"select-best", "max-score"})

NEEDS_LIST = frozenset({"contains-all", "contains-any", "icontains-all", "icontains-any"})
LISTS = NEEDS_LIST | {"tool-call-f1", "skill-used", "trajectory:tool-used"}
"""Take a file with one item to a line."""
NEEDS_TEXT = frozenset({"contains", "icontains", "regex", "starts-with"})
MATCHING = NEEDS_LIST | NEEDS_TEXT | {"equals"}
"""Pass or fail on their `value` alone."""
NEEDS_VALUE = (
    NEEDS_LIST
    | NEEDS_TEXT
    | SCRIPTED
    | TRACED - {"trace-error-spans"}
    | frozenset(
        "equals bleu gleu meteor rouge-l rouge-n rouge-s levenshtein finish-reason tool-call-f1"
        " skill-used webhook word-count g-eval factuality model-graded-closedqa"
        " model-graded-factuality context-recall select-best similar similar:cosine similar:dot"
        " similar:euclidean search-rubric pi".split()
    )
)
NEEDS_THRESHOLD = frozenset({"cost", "latency"})

SCORED_0_TO_1 = frozenset(
    "bleu gleu meteor rouge-l rouge-n rouge-s tool-call-f1 g-eval classifier context-faithfulness"
    " context-recall context-relevance conversation-relevance".split()
)
"""Pass when a score from 0 to 1 reaches their `threshold`."""

_NO_LOG_PROBABILITIES = "DSH keeps no log probabilities; remove it"
_NO_RAW_CALL = (
    "it looks for a function call in place of an answer, and DSH runs each call itself; "
    "use `toolBehavior` or `trajectory:tool-args-match`"
)
REFUSED = {
    "guardrails": "it reads a model vendor's own flags, which DSH does not pass on; "
    "use `moderation` or `is-refusal`",
    "perplexity": _NO_LOG_PROBABILITIES,
    "perplexity-score": _NO_LOG_PROBABILITIES,
    "is-valid-function-call": _NO_RAW_CALL,
    "is-valid-openai-function-call": _NO_RAW_CALL,
    "is-valid-openai-tools-call": _NO_RAW_CALL,
    "pi": "it sends the answer to a hosted scorer, whatever its `provider`; use `llm-rubric`",
}
"""These load, but no trial can give them what they need. Each has its reason and a remedy."""

_WITHOUT_VALUE = frozenset(
    "contains-html contains-json contains-sql contains-xml is-html is-json is-refusal is-sql"
    " is-xml".split()
)
_INVERTIBLE = (
    JUDGED | OTHER_MODEL | TRACED | NEEDS_VALUE | NEEDS_THRESHOLD | _WITHOUT_VALUE | set(REFUSED)
) - COMPARING
PROMPTFOO_TYPES = frozenset(
    {*COMPARING, *_INVERTIBLE, *(f"not-{name}" for name in _INVERTIBLE), "assert-set"}
)
ALL_TYPES = PROMPTFOO_TYPES | set(OWN_TYPES)

EARNED_BY_ANY_ANSWER = ("executionHealth", "rootMetrics")
"""Our checks on which every healthy trial gets a full score."""
