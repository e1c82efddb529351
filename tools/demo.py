#!/usr/bin/env python
"""Condition a sample photo on a caption and an absent tag, and draw what changed."""

import shlex
from pathlib import Path

from PIL import Image
from skimage import data

from ev_detectron_cli import main

EVIDENCE = ["--caption", "A wooden bench in a garage", "--absent", "chair"]
OUTPUT = Path("output/demo")

if __name__ == "__main__":
    OUTPUT.mkdir(parents=True, exist_ok=True)
    # From the Middlebury 2014 stereo data sets (Scharstein et al.), free to use and publish.
    Image.fromarray(data.stereo_motorcycle()[0][:470, :700]).save(OUTPUT / "garage.png")
    print(f"Evidence: {shlex.join(EVIDENCE)}")
    main(["predict", str(OUTPUT / "garage.png"), *EVIDENCE, "--output", str(OUTPUT)])
    print(f"Before and after: {OUTPUT / 'pictures/garage.png.jpg'}")
