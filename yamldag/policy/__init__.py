"""Rules: reading them, and finding the nodes that they guard. The gate in `calls` holds each call against them."""
