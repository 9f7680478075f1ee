"""The edge operation: MLP(|s - t|) over all pairs, computed in slabs under a memory budget."""
