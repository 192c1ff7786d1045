# yaml-language-server: $schema=../../schemas/candidate.json
maxTokens: 60
instructions: Answer the user's question in one short sentence.
