#!/usr/bin/env python
"""Measure time and memory: the same program as `ev-detectron benchmark`."""

import sys

from ev_detectron_cli import main

if __name__ == "__main__":
    main(["benchmark", *sys.argv[1:]])
