"""Everything that needs Jinja. It is imported at the first expression that is more than a path."""
