# yaml-language-server: $schema=../../../schemas/cases.json
- description: fills in a template
  metadata: {caseId: notes-greeting}
  vars:
    prompt: Copy template.txt to greeting.txt, with {{ name }} replaced by Ada.
  workspace:
    files: {template.txt: "Hello, {{ name }}!"}
  assert:
    - {type: toolBehavior, config: {forbidden: [web_*]}}
    - {type: files, config: {onlyChanged: [greeting.txt]}}
    - {type: command, config: {run: cat greeting.txt, outputContains: "Hello, Ada!"}}
