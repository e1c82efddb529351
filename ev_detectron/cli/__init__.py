"""The commands. Each module has a `run` for what `ev_detectron_cli` has parsed."""
