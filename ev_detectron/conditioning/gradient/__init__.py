"""The evidence paper's gradient steps."""
