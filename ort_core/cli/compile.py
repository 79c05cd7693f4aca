"""`ort compile`"""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import click

from ort_core.cli.arguments import SessionRecipe, session_options
from ort_core.cli.output import Table, json_option, progress, show
from ort_core.context.request import WEIGHTS_KEY
from ort_core.errors import InvalidArgument
from ort_core.plugins.discovery import CPU, full_name, load_hooks, short_name


@click.command("compile")
@click.argument("models", nargs=-1, required=True, type=click.Path(path_type=Path))
@session_options
@click.option(
    "-o",
    "--output-dir",
    type=click.Path(file_okay=False, path_type=Path),
    help="By default, the first model's folder, and FOLDER_PROVIDER for a chat model.",
)
@click.option("--embed", is_flag=True, help="Put the binary inside the model's file.")
@click.option("--force", is_flag=True, help="Overwrite existing files.")
@click.option("--max-length", type=click.IntRange(2), help="A chat model's capacity in tokens.")
@click.option("--chunk-size", type=click.IntRange(1), help="Tokens of a chat's prompt in one run.")
@json_option
def compile_models(
    models: tuple[Path, ...],
    recipe: SessionRecipe,
    output_dir: Path | None,
    embed: bool,
    force: bool,
    max_length: int | None,
    chunk_size: int | None,
) -> None:
    """Write a context model, NAME_ctx.onnx, for each of MODELS. Several share their weights.

    For a chat model's folder, write a folder that `ort chat` loads.
    """
    if models[0].is_dir():
        if embed or len(models) > 1:
            raise InvalidArgument("a chat model's folder is compiled alone, and without --embed")
        _compile_chat(models[0], recipe, output_dir, force, max_length, chunk_size)
        return
    if max_length or chunk_size:
        raise InvalidArgument("--max-length and --chunk-size are for a chat model's folder")
    is_shared = len(models) > 1
    folder = output_dir or models[0].parent
    targets = [folder / f"{model.stem}_ctx.onnx" for model in models]
    provider = recipe.providers[0][0]
    if not load_hooks(provider).ort_save_context.get_hookimpls():
        raise InvalidArgument(f"{provider} cannot save contexts: it has no ort_save_context hook")
    if is_shared and embed:
        raise InvalidArgument("several models share one binary, so it cannot be embedded")
    for target in targets:
        if targets.count(target) > 1:
            raise InvalidArgument(f"two models would be written to {str(target)!r}: rename one")
        if target.exists() and not force:
            raise InvalidArgument(f"{str(target)!r} exists: pass --force to overwrite it")
    if output_dir:
        output_dir.mkdir(parents=True, exist_ok=True)
    binaries = [f"{targets[0].stem}_{short_name(name)}.bin" for name, _ in recipe.providers]
    side_files = [folder / name for name in (*binaries, recipe.config.get(WEIGHTS_KEY)) if name]
    before = _stamps(side_files)
    taken: dict[str, int] = {}
    with progress("Compiling") as now:
        for model, target in zip(models, targets, strict=True):
            now(f"Compiling {model}, {len(taken) + 1} of {len(models)}")
            flags = {
                "ep.context_enable": True,
                "ep.context_embed_mode": embed,
                "ep.context_overwrite": force,
                "ep.share_ep_contexts": is_shared,
                "ep.stop_share_ep_contexts": is_shared and target is targets[-1],
            }
            config = {key: str(int(flag)) for key, flag in flags.items()}
            config["ep.context_file_path"] = str(target)
            session = replace(recipe, config=recipe.config | config).load(model)
            taken[str(target)] = session.explain().counts().get(provider, 0)
    written = sorted([*targets, *(path for path, *_ in _stamps(side_files) - before)])
    _report(provider, taken, written)


def _compile_chat(
    folder: Path,
    recipe: SessionRecipe,
    target: Path | None,
    force: bool,
    capacity: int | None,
    chunk_size: int | None,
) -> None:
    from ort_core.cli.chat import config_for, set_fixed_sizes
    from ort_core.genai.compiling import compile_folder

    config = config_for(str(folder), recipe)
    set_fixed_sizes(config, capacity=capacity, chunk_size=chunk_size)
    provider = full_name(next(iter(config.spec().providers), CPU))
    target = target or Path(f"{folder.resolve()}_{short_name(provider)}")
    with progress(f"Compiling {folder}"):
        written, explanation = compile_folder(config, target, force)
    _report(provider, {str(target): explanation.counts().get(provider, 0)}, written)


def _report(provider: str, taken: dict[str, int], written: list[Path]) -> None:
    files = [{"path": str(path), "bytes": path.stat().st_size} for path in written]
    show(
        {"nodes_taken": taken, "files": files},
        "\n".join(f"{provider} took {count} nodes of {path}." for path, count in taken.items()),
        Table(["Wrote", ">Bytes"], [(file["path"], f"{file['bytes']:,}") for file in files]),
    )


def _stamps(paths: list[Path]) -> set[tuple[Path, int, int]]:
    statuses = {path: path.stat() for path in paths if path.exists()}
    return {(path, status.st_ino, status.st_mtime_ns) for path, status in statuses.items()}
