# yaml-language-server: $schema=../../schemas/candidate.json
maxTokens: 60
