"""Clients of language models and of MCP servers. Each SDK is imported when it is first needed."""
