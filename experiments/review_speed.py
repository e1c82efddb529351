#!/usr/bin/env python
"""Time the review page's requests, on labelled images of a data set. Run nothing else meanwhile."""

import argparse
import json
import tempfile
import threading
import time
from collections import defaultdict
from pathlib import Path
from urllib.request import Request, urlopen

import numpy as np
from PIL import Image
from tabulate import tabulate

from ev_detectron import LabellingProject
from ev_detectron.cli.common import config_from, run_guarded
from ev_detectron.conditioning.objects.pixels import innermost
from ev_detectron.data import load_records
from ev_detectron.evaluation.true_objects import true_objects
from ev_detectron.labelling.store import Store
from ev_detectron.review.folder.session import open_session
from ev_detectron.review.page.server import ReviewServer
from ev_detectron_cli.arguments import add_config_arguments


def label(args, records, folder):
    """Label enlarged copies of the photos, and repeat their results up to `--listed` images."""
    (photos := folder / "photos").mkdir()
    for number, record in enumerate(records):
        size = record["width"] * args.enlarge, record["height"] * args.enlarge
        Image.open(record["file_name"]).resize(size).save(photos / f"{number}.jpg", quality=95)
    project = LabellingProject(photos, folder / "labels", model=config_from(args))
    project.label()
    project.export()
    with (store := Store(project.output)).locked():
        originals = [(record, store.content(name)) for name, record in store.images().items()]
        for number in range(len(records), args.listed):
            record, content = originals[number % len(originals)]
            fields = {key: record[key] for key in record.keys() - {"name", "files"}}
            store.commit(f"{number}.jpg", content=content, **fields)
    return project.output


def work(session, url, records, enlarge, seconds):
    """Open each image, wait until it is ready, and then point at up to three of its objects."""

    def post(title, path, **body):
        start, headers = time.perf_counter(), {"Content-Type": "application/json"}
        with urlopen(
            Request(url.replace("/?", f"{path}?"), json.dumps(body).encode(), headers)
        ) as r:
            view = json.load(r)
        seconds[title].append(time.perf_counter() - start)
        return view

    for number, record in enumerate(records):
        name, start = f"{number}.jpg", time.perf_counter()
        view = post("open an image", "/open", name=name, next=[])
        while session.results.encodings.is_busy:
            time.sleep(0.02)
        seconds["encode it, in the background"].append(time.perf_counter() - start)
        for true in true_objects(record, record["height"], record["width"])[:3]:
            point = [enlarge * at for at in innermost(true.pixels)]
            added = {"action": "add", "class": session.classes.names[true.class_index]}
            box = [enlarge * side for side in true.box]
            for title, fields in (("click", {"points": [point]}), ("box", {"bbox": box})):
                view = post(title, "/act", name=name, revision=view["revision"], **added, **fields)
                deleted = {"action": "delete", "label": view["selected"]}
                view = post("delete", "/act", name=name, revision=view["revision"], **deleted)
        post("accept", "/act", name=name, revision=view["revision"], action="accept")


def run(args):
    records = load_records(config_from(args).DATASETS.TEST[0])[: args.images]
    seconds = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        labels, start = label(args, records, Path(folder)), time.perf_counter()
        with open_session(labels) as session:
            server = ReviewServer(session)
            seconds["start, after the imports"].append(time.perf_counter() - start)
            threading.Thread(target=server.run, daemon=True).start()
            work(session, server.url, records, args.enlarge, seconds)
            server.close()
    rows = [(title, len(s), *np.percentile(s, [50, 90])) for title, s in seconds.items()]
    print(tabulate(rows, ["", "times", "median s", "90% under"], "github", floatfmt=".2f"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add_config_arguments(parser, default_model="detr-coco")
    parser.add_argument("--images", type=int, default=12, help="how many to work on")
    parser.add_argument("--listed", type=int, default=0, help="how many the folder lists")
    parser.add_argument("--enlarge", type=int, default=1, help="a factor on the photos' sides")
    run_guarded(run, parser.parse_args())
