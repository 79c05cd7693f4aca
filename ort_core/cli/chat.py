"""`ort chat`"""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator
from typing import Any

import click

from ort_core.cli.arguments import SessionRecipe, session_options
from ort_core.cli.output import printable, progress
from ort_core.genai import Chat, Config, ContextFull
from ort_core.genai.conversation import Usage
from ort_core.genai.tokenizer import Messages

_CLEAR = "/clear"


@click.command()
@click.argument("model")
@session_options
@click.option("--prompt", metavar="TEXT", help="Answer this and exit. - reads standard input.")
@click.option("--system", metavar="TEXT", help="The system message.")
@click.option("--max-new-tokens", type=click.IntRange(1), help="For each answer.")
@click.option("--max-length", type=click.IntRange(1), help="Tokens of the whole conversation.")
@click.option("--temperature", type=float, help="Sample at this temperature.")
@click.option("--top-k", type=int, help="Sample from this many tokens. 0 is all.")
@click.option("--top-p", type=float, help="Sample from the likeliest tokens with this mass.")
@click.option("--repetition-penalty", type=float, help="Above 1, repeats are less likely.")
@click.option("--seed", "random_seed", type=click.IntRange(0), help="For sampling.")
def chat(
    model: str,
    recipe: SessionRecipe,
    prompt: str | None,
    system: str | None,
    max_new_tokens: int | None,
    **search: Any,
) -> None:
    """Chat with a language model: a folder, or OWNER/NAME on the Hugging Face hub.

    Ctrl-C stops an answer, or else the chat. /clear starts a new conversation.
    """
    config = config_for(model, recipe)
    if not config.spec().fixed.chunk_file:
        set_fixed_sizes(config, capacity=search["max_length"])
    with progress(f"Loading {model}"):
        session = Chat(config, **{name: x for name, x in search.items() if x is not None})
    opening = [{"role": "system", "content": system}] if system else []
    if prompt is None:
        _converse(session, opening, max_new_tokens)
    else:
        question = {"role": "user", "content": sys.stdin.read() if prompt == "-" else prompt}
        _answer(session, [*opening, question], max_new_tokens, [])


def config_for(model: str, recipe: SessionRecipe) -> Config:
    if recipe.dims:
        raise click.UsageError("--dim does not apply to a chat: use --max-length")
    config, given = Config(model), click.get_current_context().params
    session: dict[str, Any] = {"config_entries": recipe.config}
    if recipe.threads:
        session["intra_op_num_threads"] = recipe.threads
    if given["provider"] or given["option"]:  # otherwise the folder's config chooses
        session["provider_options"] = [{name: options} for name, options in recipe.providers]
    config.overlay(json.dumps({"model": {"decoder": {"session_options": session}}}))
    return config


def set_fixed_sizes(config: Config, **sizes: int | None) -> None:
    given = {name: size for name, size in sizes.items() if size}
    config.overlay(json.dumps({"model": {"decoder": {"fixed_shapes": given}}}))


def _converse(session: Chat, opening: Messages, most: int | None) -> None:
    messages = opening
    for line in _lines():
        if line == _CLEAR:
            messages = opening
            continue
        asked = [*messages, {"role": "user", "content": line}]
        pieces: list[str] = []
        try:
            _answer(session, asked, most, pieces)
        except KeyboardInterrupt:
            if not _is_interactive():
                raise
            click.echo("Stopped.", err=True)
        except ContextFull as error:
            if not _is_interactive():
                raise
            click.echo(f"Error: {error}. {_CLEAR} starts a new conversation.", err=True)
        if pieces:
            messages = [*asked, {"role": "assistant", "content": "".join(pieces)}]


def _is_interactive() -> bool:
    return sys.stdin.isatty()


def _lines() -> Iterator[str]:
    while True:
        try:
            if line := input("> " if _is_interactive() else "").strip():
                yield line
        except EOFError:
            return
        except KeyboardInterrupt:
            click.echo(err=True)
            raise SystemExit(130) from None


def _answer(session: Chat, messages: Messages, most: int | None, pieces: list[str]) -> None:
    """`pieces` has what was shown, however the answer ends."""
    try:
        for piece in session.stream(messages, max_new_tokens=most):
            pieces.append(piece)
            click.echo("".join(map(_shown, piece)), nl=False)
    finally:
        if pieces:
            click.echo()
    click.secho(_speeds(session.usage), dim=True, err=True)


def _shown(character: str) -> str:
    """A model's text must not steer the terminal."""
    is_control = character < " " or "\x7f" <= character <= "\x9f"
    return printable(character) if is_control and character not in "\n\t" else character


def _speeds(usage: Usage) -> str:
    def rate(tokens: int, seconds: float) -> str:
        return f" at {tokens / seconds:,.1f} tokens/s" if tokens and seconds else ""

    cached = f" after {usage.cached_tokens:,} cached" if usage.cached_tokens else ""
    prompt = f"{usage.prompt_tokens:,}{cached}{rate(usage.prompt_tokens, usage.prompt_seconds)}"
    # The first token comes with the prompt's run.
    answer = f"{usage.new_tokens:,}{rate(usage.new_tokens - 1, usage.new_seconds)}"
    return f"[prompt: {prompt}; answer: {answer}]"
