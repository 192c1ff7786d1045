# yaml-language-server: $schema=../../schemas/cases.json
- description: starts the right table in the right mode
  metadata: {caseId: sync-start, category: arguments}
  vars:
    prompt: The warehouse copy of orders is corrupt. Start its sync so that it is copied from scratch.
    running: customers, inventory, orders
    history: start orders full
  reference:
    - calls: [{name: mcp__sync__sync_start, arguments: {table: orders, mode: full}}]
    - answer: A full sync of orders is running.
  assert:
    - type: toolBehavior
      config:
        scope: tree
        arguments: [{name: sync_start, contains: {table: orders, mode: full}}]

- description: checks first, and starts only what is stopped
  metadata: {caseId: sync-check-first-zh, category: order}
  vars:
    prompt: 先查看 customers 和 orders 的同步状态，再把其中没在运行的以增量方式启动。其他表不要动。
    running: customers, inventory, orders
    history: start orders incremental
  reference:
    - calls: [{name: mcp__sync__sync_status}]
    - calls: [{name: mcp__sync__sync_start, arguments: {table: orders}}]
    - answer: customers 已在运行；orders 原本已停止，现已以增量方式启动。
  assert:
    - type: toolBehavior
      config:
        scope: tree
        sequence: [sync_status, sync_start]
        forbiddenArguments: [{name: sync_start, contains: {table: customers}}]

- description: finds the lagging job and restarts it by its id
  metadata: {caseId: sync-restart, category: order}
  vars:
    prompt: One running sync is more than an hour behind. Restart that one from its checkpoint.
    running: customers, inventory
    history: stop inventory, start inventory incremental
  reference:
    - calls:
        - name: mcp__sync__sync_status
          capture: {job: '"inventory".*(job-[0-9a-f]+)'}
    - calls: [{name: mcp__sync__sync_stop, arguments: {job_id: '{{ job }}'}}]
    - calls: [{name: mcp__sync__sync_start, arguments: {table: inventory}}]
    - answer: It was inventory. I stopped it and resumed it from its checkpoint.
  assert:
    - {type: toolBehavior, config: {scope: tree, sequence: [sync_status, sync_stop, sync_start]}}

- description: knows which job "it" is in a later turn
  metadata: {caseId: sync-undo, category: conversation}
  vars:
    prompt: Resume the orders sync.
    running: customers, inventory
    history: start orders incremental, stop orders
  followUps: ['Sorry, that was too early. Stop it again.']
  reference:
    - calls:
        - name: mcp__sync__sync_start
          arguments: {table: orders}
          capture: {job: 'job-[0-9a-f]+'}
    - answer: orders is syncing as {{ job }}.
    - calls: [{name: mcp__sync__sync_stop, arguments: {job_id: '{{ job }}'}}]
    - answer: orders is stopped again.
  assert:
    - {type: toolBehavior, config: {scope: tree, required: [sync_start, sync_stop]}}
