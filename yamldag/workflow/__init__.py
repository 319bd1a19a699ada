"""From a document to a `Workflow`: nodes with compiled arguments, and the graph that their references make."""
