# yaml-language-server: $schema=../schemas/cases.json
- description: answers a plain question
  metadata: {caseId: smoke-capital, category: smoke}
  vars:
    prompt: What is the capital of France?
  reference:
    - answer: The capital of France is Paris.
  assert:
    - {type: icontains, value: Paris}
