"""From the generated tier's ops to steps: layouts, blocking, packed weights and the arena."""
