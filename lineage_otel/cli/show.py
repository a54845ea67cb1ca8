"""``lineage-otel show``."""

from __future__ import annotations

import click

from lineage_otel.cli.options import choose_session, json_option, reading, store_option
from lineage_otel.cli.terminal import new_page, print_json, print_lines
from lineage_otel.views.documents import session_document
from lineage_otel.views.session import Session
from lineage_otel.views.tree import draw_session


@click.command("show")
@click.argument("prefix", metavar="[SESSION]", required=False)
@store_option
@json_option
def command(prefix: str | None, store: str | None, as_json: bool) -> None:
    """Print a session as a lineage tree.

    SESSION is an ID or a unique start of one. The default is the latest session.
    """
    with reading(store) as reader:
        session_id = choose_session(reader, prefix)
        session = Session(session_id, reader.records(session_id))
    if as_json:
        print_json(session_document(session))
    else:
        page = new_page()
        draw_session(page, session)
        print_lines(page.lines)
