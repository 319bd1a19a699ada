"""What happened in a run: typed events, their fold into a record, and the ledger of side effects."""
