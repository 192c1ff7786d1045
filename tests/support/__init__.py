"""What the integration tests share: a project to run tasks in, and scripted models."""
