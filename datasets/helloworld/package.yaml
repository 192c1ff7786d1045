# yaml-language-server: $schema=../../schemas/cases.json
- description: reads the version from package.json
  metadata: {caseId: helloworld-package-version, category: lookup}
  vars:
    prompt: Read package.json and tell me this project's version.
  reference:
    - calls: [{name: read, arguments: {file_path: package.json}}]
    - answer: The version is 3.14.2.
  assert:
    - type: toolBehavior
      config:
        scope: tree
        arguments: [{name: read, matches: {file_path: 'package\.json$'}}]
    - {type: contains, value: 3.14.2}
