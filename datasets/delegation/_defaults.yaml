# yaml-language-server: $schema=../../schemas/defaults.json
# Limits and health cover the subagents too.
limits: {steps: 100, tokens: 3000000}
assert:
  # Agents often ask after a subagent with the wrong tool or id, and then recover.
  - type: executionHealth
    config: {allowToolErrors: [read, write, edit, glob, grep, bash, send_message, job_*]}
  # The glob takes in subagent_fork.
  - {type: toolBehavior, config: {required: [subagent*]}}
  - type: rootMetrics
