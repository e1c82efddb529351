"""The closed-form update of a model's class beliefs."""
