"""Looking at a model as it runs: the work behind the `ort` command."""
