# yaml-language-server: $schema=../../../schemas/cases.json
# Questions that even a tiny model can try. The README's comparison was run on them.
- metadata: {caseId: france}
  vars: {prompt: "What is the capital of France?"}
  assert: [{type: icontains, value: Paris}]
- metadata: {caseId: italy}
  vars: {prompt: "What is the capital of Italy?"}
  assert: [{type: icontains, value: Rome}]
- metadata: {caseId: spain}
  vars: {prompt: "What is the capital of Spain?"}
  assert: [{type: icontains, value: Madrid}]
- metadata: {caseId: germany}
  vars: {prompt: "What is the capital of Germany?"}
  assert: [{type: icontains, value: Berlin}]
- metadata: {caseId: japan}
  vars: {prompt: "What is the capital of Japan?"}
  assert: [{type: icontains, value: Tokyo}]
- metadata: {caseId: china}
  vars: {prompt: "What is the capital of China?"}
  assert: [{type: icontains, value: Beijing}]
- metadata: {caseId: egypt}
  vars: {prompt: "What is the capital of Egypt?"}
  assert: [{type: icontains, value: Cairo}]
- metadata: {caseId: greece}
  vars: {prompt: "What is the capital of Greece?"}
  assert: [{type: icontains, value: Athens}]
- metadata: {caseId: russia}
  vars: {prompt: "What is the capital of Russia?"}
  assert: [{type: icontains, value: Moscow}]
- metadata: {caseId: peru}
  vars: {prompt: "What is the capital of Peru?"}
  assert: [{type: icontains, value: Lima}]
- metadata: {caseId: kenya}
  vars: {prompt: "What is the capital of Kenya?"}
  assert: [{type: icontains, value: Nairobi}]
- metadata: {caseId: canada}
  vars: {prompt: "What is the capital of Canada?"}
  assert: [{type: icontains, value: Ottawa}]
- metadata: {caseId: australia}
  vars: {prompt: "What is the capital of Australia?"}
  assert: [{type: icontains, value: Canberra}]
- metadata: {caseId: turkey}
  vars: {prompt: "What is the capital of Turkey?"}
  assert: [{type: icontains, value: Ankara}]
- metadata: {caseId: norway}
  vars: {prompt: "What is the capital of Norway?"}
  assert: [{type: icontains, value: Oslo}]
- metadata: {caseId: poland}
  vars: {prompt: "What is the capital of Poland?"}
  assert: [{type: icontains, value: Warsaw}]
