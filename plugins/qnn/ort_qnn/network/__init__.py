"""QNN ops as plain data, between the builders and the library."""
