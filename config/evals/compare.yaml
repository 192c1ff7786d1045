# yaml-language-server: $schema=../../schemas/eval.json
# What `e2e:compare` runs without --candidate. Each column is compared with the first.
description: DSH agents compared
columns:
  - label: candidate-low
    candidate: ../candidate.yaml
    overrides: {reasoningEffort: low}
  - label: candidate-high
    candidate: ../candidate.yaml
    overrides: {reasoningEffort: high}
promptfoo:
  maxConcurrency: 4
