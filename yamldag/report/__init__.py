"""Reports of runs and views of graphs, as text, JSON, HTML and traces."""
