# yaml-language-server: $schema=../schemas/candidate.json
# The agent under examination. Paths are relative to this file, and secrets stay in .env.
profile: sdk
patches: []
model:
  nameEnv: CANDIDATE_MODEL_NAME
  baseUrlEnv: CANDIDATE_BASE_URL
  apiKeyEnv: CANDIDATE_API_KEY

# instructions: file://prompt.md               # added to the system prompt
# reasoningEffort: high
# limits: {seconds: 600, steps: 200}           # a case may override these
# price: {input: 0.3, cached: 0.03, output: 1} # per million tokens
