"""What outlives a run: the state folder."""
