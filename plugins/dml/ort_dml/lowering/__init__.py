"""From the nodes of a partition with fixed shapes to a schedule of operators."""
