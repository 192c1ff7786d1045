# All three packages under plain promptfoo, without the dsh-evals tasks. From this folder, with
# CANDIDATE_BASE_URL, CANDIDATE_API_KEY and CANDIDATE_MODEL_NAME set:
#
#   PROMPTFOO_PYTHON=/path/to/venv/bin/python npx promptfoo@0.126.0 eval --no-cache
description: A DSH agent under plain promptfoo

prompts: ["{{prompt}}"]

providers:
  - id: file://dsh_agent.py
    label: dsh
    config:
      # Keys of a candidate file, or `candidateConfig: path/to/candidate.yaml`.
      limits: {seconds: 120}
      # promptfoo's own: keep its timeout above the agent's time limit.
      timeout: 300000
      workers: 2

tests:
  - path: file://dsh_cases.py:generate_tests
    config: {datasets: datasets, checks: dsh_checks.py}

  # A test can also be written here, with no loader.
  - description: answers without the shell
    vars: {prompt: "What is six times seven?"}
    assert:
      - {type: contains, value: "42"}
      - {type: python, value: "file://dsh_checks.py:executionHealth"}
      - type: python
        value: file://dsh_checks.py:toolBehavior
        config: {forbidden: [bash]}
