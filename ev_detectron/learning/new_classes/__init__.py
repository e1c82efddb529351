"""Learning classes that the old model lacks."""
