"""Registering the built-in data sets and the user's own."""
