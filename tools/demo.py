#!/usr/bin/env python
"""Condition a public-domain photo on a caption, and draw what changed."""

from pathlib import Path

from PIL import Image
from skimage import data

from ev_detectron.cli import main

CAPTION = "A spoon and a cup of coffee."
OUTPUT = Path("output/demo")

if __name__ == "__main__":
    OUTPUT.mkdir(parents=True, exist_ok=True)
    # By Rachel Michetti, CC0.
    Image.fromarray(data.coffee()).save(OUTPUT / "coffee.png")
    print(f"Caption: {CAPTION}")
    main(["predict", str(OUTPUT / "coffee.png"), "--caption", CAPTION, "--output", str(OUTPUT)])
    print(f"Before and after: {OUTPUT / 'pictures/coffee.png.jpg'}")
