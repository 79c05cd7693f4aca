"""From instructions to steps: layouts, blocking, packed weights and the arena."""
