#!/usr/bin/env python
"""Train or evaluate: the same program as `ev-detectron train`."""

import sys

from ev_detectron_cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
