"""Which provider runs which nodes."""
