"""What people and programs read of a run or a graph."""
