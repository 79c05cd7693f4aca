"""What PyInstaller needs to know, which it finds by entry point."""

from pathlib import Path


def hook_dirs() -> list[str]:
    return [str(Path(__file__).parent)]
