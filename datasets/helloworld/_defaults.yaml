# yaml-language-server: $schema=../../schemas/defaults.json
workspace:
  from: ../_fixtures/hello
assert:
  - type: toolBehavior
    config: {scope: tree, required: [read], forbidden: [write, edit]}
  - type: rootMetrics
