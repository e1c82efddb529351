"""Light layers on DINOv2's frozen patches: all that `learn` trains."""
