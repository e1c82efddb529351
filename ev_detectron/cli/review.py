"""`ev-detectron review`."""

import argparse
import signal
import sys
import threading
import webbrowser

from ..errors import InputError
from ..labelling.corrections.file import CORRECTIONS
from ..review.folder.session import open_session
from ..review.page.server import ReviewServer
from .common import config_from, imported_config_keys
from .projects import with_flags


def run(args: argparse.Namespace) -> None:
    """Serve the page until the process is interrupted, and then export what has changed."""
    try:
        _review(args)
    except InputError as error:
        raise InputError(with_flags(str(error))) from None


def _review(args: argparse.Namespace) -> None:
    model = config_from(args) if args.model or args.config_file else None
    if not model and (args.opts or args.masks):
        raise InputError("--opts and --masks go with --model or --config-file.")
    with open_session(args.labels, model, imported_config_keys(args)) as session:
        sys.stderr.writelines(f"{note}\n" for note in session.notes)
        if args.photos:
            session.add_photo_folder(args.photos)
        server = ReviewServer(session, args.port)
        for stop in (signal.SIGINT, signal.SIGTERM):
            signal.signal(stop, signal.default_int_handler)
        print(f"Review {len(session.names):,} image(s) at {server.url}")
        print(
            f"Each action is saved to {args.labels / CORRECTIONS}. Ctrl+C exports and stops.",
            flush=True,
        )
        if not args.no_browser:
            # A browser in the terminal would not return.
            threading.Thread(target=webbrowser.open, args=[server.url], daemon=True).start()
        server.run()
        if session.has_unexported:
            print("Exporting...", flush=True)
            export = session.export()
            sys.stderr.writelines(
                f"{with_flags(n)}\n" for n in (*export.failed.values(), *export.notes)
            )
            print(f"Exported {len(export.images):,} image(s) to {args.labels}.")
