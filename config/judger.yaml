# yaml-language-server: $schema=../schemas/judger.json
# The model behind llm-rubric and the like: any promptfoo provider. The values come from .env.
options:
  provider:
    id: "openai:chat:{{ env.JUDGE_MODEL_NAME }}"
    config:
      apiKeyEnvar: JUDGE_API_KEY
      apiBaseUrl: "{{ env.JUDGE_BASE_URL }}"
      temperature: 0
