"""`yamldag serve`: a project's pages, its JSON API and its schedules, in one process."""
