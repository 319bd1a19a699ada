"""The record of runs: typed events, the state computed from them, the ledger of side effects, and the journal."""
