"""The tools that come with yamldag, and the ways to add more."""
