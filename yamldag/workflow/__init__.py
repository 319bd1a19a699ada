"""Loads a workflow file and compiles it, with its project's tools and rules, into a validated graph of nodes."""
