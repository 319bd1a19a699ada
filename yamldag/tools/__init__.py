"""The built-in tools, and the adapters that turn Python functions and plug-ins into tools."""
