"""What outlives a run: the state folder, and the SQLite journal in it that many processes share."""
