"""``lineage-otel run`` with options of its own. Without any, ``main`` goes straight to the launcher."""

from __future__ import annotations

import os

import click

from lineage_otel.cli.launch import launch
from lineage_otel.cli.options import STORE_VARIABLE, store_option


@click.command("run", context_settings={"allow_interspersed_args": False})
@store_option
@click.argument("words", metavar="COMMAND...", nargs=-1, required=True, type=click.UNPROCESSED)
def command(store: str | None, words: tuple[str, ...]) -> None:
    """Run an unmodified agent, traced.

    Everything after the first word of COMMAND belongs to the command. Its exit status becomes ours.
    """
    if store is not None:
        os.environ[STORE_VARIABLE] = store
    launch(list(words))
