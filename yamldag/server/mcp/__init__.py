"""`yamldag mcp`: a project's workflows and plans, as tools for a model. Only `server` needs the SDK."""
