"""Plugins that exist for one test: as objects, or as packages that are found by entry point."""

import textwrap
from contextlib import contextmanager
from types import SimpleNamespace

import ort_core
from ort_core.provider import hookimpl


class Plugin(SimpleNamespace):
    """`Plugin(ort_compile=lambda partition: ...)`."""

    __hash__ = object.__hash__

    def __init__(self, **hooks):
        super().__init__(**{name: hookimpl(function) for name, function in hooks.items()})


@contextmanager
def registered(**plugins):
    """Each keyword is a provider's name, and its value a plugin or a list with extensions."""
    for name, plugin in plugins.items():
        ort_core.register_provider(name, *plugin if isinstance(plugin, list) else [plugin])
    try:
        yield list(plugins)
    finally:
        for name in plugins:
            ort_core.unregister_provider(name)


def write_package(site, module, source, entry, group="ort.providers", version="1.0"):
    """What pip would leave in the folder `site` for a package of one module."""
    metadata = site / f"{module}-{version}.dist-info"
    metadata.mkdir(parents=True, exist_ok=True)
    (site / f"{module}.py").write_text(textwrap.dedent(source))
    (metadata / "METADATA").write_text(f"Name: {module}\nVersion: {version}\n")
    (metadata / "entry_points.txt").write_text(f"[{group}]\n{entry} = {module}\n")
