"""A regular package, so that no `cases` module among the tests of a plugin can hide it."""
