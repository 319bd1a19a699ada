"""Resumes a stored run: which results are kept, what runs again, and what a person must decide first."""
