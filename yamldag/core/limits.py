"""The size limits. docs/limits.md lists those that users can reach."""

MIB = 1024 * 1024

FILE_BYTES = 32 * MIB
NODES = 200_000
ITEMS = 200_000
NESTING = 100
WORKFLOW_DEPTH = 16
OUTPUT_BYTES = 256 * MIB
# A larger output is kept in a file, and reports show its path.
INLINE_BYTES = MIB
# Work on a value with more characters or parts than these is done in a thread.
LARGE_TEXT = 64 * 1024
LARGE_PARTS = 2000
