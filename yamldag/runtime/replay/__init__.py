"""Going on with a stored run: which results stand, what runs again, and what needs a person's word first."""
