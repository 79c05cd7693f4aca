"""The graph that every stage shares: immutable nodes and values with symbolic shapes."""
