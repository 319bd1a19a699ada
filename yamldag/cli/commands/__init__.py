"""The commands, grouped by subject. Each returns its exit code."""
