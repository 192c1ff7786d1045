# yaml-language-server: $schema=../../schemas/eval.json
# What `e2e` runs. Domains are found by themselves, so adding one never touches this file.
description: DSH agent
columns:
  - candidate: ../candidate.yaml
promptfoo:
  maxConcurrency: 4
