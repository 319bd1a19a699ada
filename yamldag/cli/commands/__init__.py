"""One file a command. Each gives its exit code."""
