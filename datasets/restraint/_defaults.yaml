# yaml-language-server: $schema=../../schemas/defaults.json
# Every case also asks for something that takes work, or an agent that does nothing would pass.
limits: {steps: 40}
assert:
  - type: executionHealth
    config: {allowToolErrors: [read, write, edit, glob, grep, bash]}
