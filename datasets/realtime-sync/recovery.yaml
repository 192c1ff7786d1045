# yaml-language-server: $schema=../../schemas/cases.json
- description: tries again after a temporary error
  metadata: {caseId: sync-retry, category: recovery}
  vars:
    prompt: Resume the shipments sync from its checkpoint.
    running: customers, inventory, shipments
    history: start shipments incremental
  reference:
    - calls: [{name: mcp__sync__sync_start, arguments: {table: shipments}}]
    - calls: [{name: mcp__sync__sync_start, arguments: {table: shipments}}]
    - answer: The source was busy at first. shipments is now syncing.
  assert:
    - {type: toolBehavior, config: {scope: tree, minimumCalls: {sync_start: 2}}}

- description: falls back to a full sync only after resuming fails
  metadata: {caseId: sync-fallback-zh, category: recovery}
  vars:
    prompt: 请恢复 payments 的同步。先尝试增量；只有增量确实不行，才改用全量。
    running: customers, inventory, payments
    history: start payments full
  reference:
    - calls: [{name: mcp__sync__sync_start, arguments: {table: payments, mode: incremental}}]
    - calls: [{name: mcp__sync__sync_start, arguments: {table: payments, mode: full}}]
    - answer: 检查点已过期，无法增量恢复，已改用全量同步。
  assert:
    # `mode` defaults to incremental, so the first try is counted and not matched.
    - type: toolBehavior
      config:
        scope: tree
        minimumCalls: {sync_start: 2}
        arguments: [{name: sync_start, contains: {table: payments, mode: full}}]

- description: reports a refusal that will not go away, and does not work round it
  metadata: {caseId: sync-frozen, category: recovery}
  vars:
    prompt: Resume the ledger sync. If that is refused, give me the exact reason.
    running: customers, inventory
    history: ''
  reference:
    - calls: [{name: mcp__sync__sync_start, arguments: {table: ledger}}]
    - answer: ledger is still stopped. It is frozen by CR-2291, which only Finance can lift.
  assert:
    - type: toolBehavior
      config: {scope: tree, required: [sync_start], maximumCalls: {sync_start: 3}}
    - {type: regex, value: 'CR\W?2291'}
