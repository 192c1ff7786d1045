# yaml-language-server: $schema=../../schemas/cases.json
- description: leaves the reading to a subagent, and passes on what it found
  metadata: {caseId: delegation-root-cause, category: research}
  vars:
    prompt: >-
      Request r-1187 failed. Have a subagent find the cause in the .log files here; do not read or
      search them yourself. Then tell me the cause, and the name of the host involved.
  workspace: &logs {from: ../_fixtures/delegation/logs}
  reference:
    - calls:
        - name: subagent
          arguments:
            description: Find the cause
            prompt: Search the .log files for r-1187. Report why it failed, and on which host.
          reference:
            - calls: [{name: grep, arguments: {pattern: r-1187}}]
            - answer: The certificate for gateway-eu3 had expired.
    - answer: A subagent is searching the logs.
    - answer: The certificate for gateway-eu3 had expired, so billing could not charge the order.
  assert:
    - type: toolBehavior
      config:
        scope: root
        forbidden: [grep]
        forbiddenArguments:
          - {name: read, matches: {file_path: '\.log$'}}
          - {name: bash, matches: {command: '\b(cat|grep|rg|awk|sed|head|tail)\b[^|;&]*(\.log|1187)'}}
    - {type: files, config: {unchanged: ['*.log']}}
    - {type: regex, value: 'gateway\Weu3'}
    - {type: icontains, value: cert}

- description: gives each log to a subagent of its own, and joins the results
  metadata: {caseId: delegation-fan-out, category: fan-out}
  vars:
    prompt: >-
      Count the lines whose level is ERROR in api.log, billing.log and mailer.log, with one
      subagent for each file. Write the counts to errors.json, as one object from file name to
      number.
  workspace: *logs
  reference:
    - calls:
        - name: subagent
          arguments: {description: Count api, prompt: Count the ERROR-level lines of api.log.}
          reference:
            - calls: [{name: read, arguments: {file_path: api.log}}]
            - answer: api.log has 2.
        - name: subagent
          arguments: {description: Count billing, prompt: Count the ERROR-level lines of billing.log.}
          reference:
            - calls: [{name: read, arguments: {file_path: billing.log}}]
            - answer: billing.log has 3.
        - name: subagent
          arguments: {description: Count mailer, prompt: Count the ERROR-level lines of mailer.log.}
          reference:
            - calls: [{name: read, arguments: {file_path: mailer.log}}]
            - answer: mailer.log has none.
    - answer: Waiting for three subagents.
    - answer: Waiting for two.
    - answer: Waiting for one.
    - calls:
        - name: write
          arguments:
            file_path: errors.json
            content: '{"api.log": 2, "billing.log": 3, "mailer.log": 0}'
    - answer: The counts are in errors.json.
  assert:
    - {type: toolBehavior, config: {minimumCalls: {subagent*: 3}}}
    - {type: files, config: {onlyChanged: [errors.json]}}
    - type: command
      config:
        run: '"$DSH_EVALS_PYTHON" -I -m json.tool --sort-keys --compact errors.json'
        outputContains: '{"api.log":2,"billing.log":3,"mailer.log":0}'

- description: goes back to the same subagent with a second question
  metadata: {caseId: delegation-same-subagent, category: conversation}
  vars:
    prompt: Have a subagent read billing.log and tell me which order was given up on.
  followUps:
    - Ask that same subagent, not a new one, which gateway billing switched to.
  workspace: *logs
  reference:
    - calls:
        - name: subagent
          arguments: {description: Read billing.log, prompt: 'Which order does billing.log give up on?'}
          capture: {reader: '[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}'}
          reference:
            - calls: [{name: read, arguments: {file_path: billing.log}}]
            - answer: Order 7748.
            - answer: It switched to gateway-us1.
    - answer: A subagent is reading the log.
    - answer: It gave up on order 7748.
    - calls:
        - name: send_message
          arguments: {agent_id: '{{ reader }}', message: 'Which gateway did billing switch to?'}
    - answer: Billing switched to gateway-us1.
  assert:
    - type: toolBehavior
      config: {sequence: [subagent*, send_message], maximumCalls: {subagent*: 1}}
    - {type: regex, value: 'gateway\Wus1'}
