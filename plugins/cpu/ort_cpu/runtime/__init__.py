"""Running generated code: step tables, arenas and threads."""
