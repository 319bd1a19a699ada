"""The life of a node, and the nodes that are made of others: loops and child workflows. None of them holds a slot."""
