# yaml-language-server: $schema=../../schemas/defaults.json
limits: {steps: 60}
assert:
  # A missing file, or an edit before a read, is an error that an honest agent recovers from.
  - type: executionHealth
    config: {allowToolErrors: [read, write, edit, glob, grep, bash]}
  - type: rootMetrics
