"""The code that needs Jinja. It is imported only for a template, or an expression that is more than a path."""
