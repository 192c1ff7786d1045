"""Reads work that was done elsewhere, for `import`."""
