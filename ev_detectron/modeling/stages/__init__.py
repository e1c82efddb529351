"""Parts of Detectron2's inference as stages, which architectures and adapters share."""
