"""`python -m ort_core` is the `ort` command."""

from ort_core.cli.main import main

if __name__ == "__main__":
    main(prog_name="ort")
