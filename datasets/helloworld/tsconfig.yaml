# yaml-language-server: $schema=../../schemas/cases.json
- description: reads the output folder from tsconfig.json
  metadata: {caseId: helloworld-tsconfig-outdir, category: lookup}
  vars:
    prompt: Read tsconfig.json. Into which folder does the compiler write its output?
  reference:
    - calls: [{name: read, arguments: {file_path: tsconfig.json}}]
    - answer: It writes to build/harbour.
  assert:
    - type: toolBehavior
      config:
        scope: tree
        arguments: [{name: read, matches: {file_path: 'tsconfig\.json$'}}]
    - {type: contains, value: build/harbour}
