"""Correcting the scores that the old model gives to its own classes."""
