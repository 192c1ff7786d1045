"""A rehearsal: real DSH and real promptfoo, with a scripted model in place of a real one."""
