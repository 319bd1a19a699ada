"""Running workflows at their scheduled times, each time once: across restarts, backfills and several servers."""
