"""`yamldag serve` (a project's pages, JSON API and schedules, in one process) and `yamldag mcp`."""
