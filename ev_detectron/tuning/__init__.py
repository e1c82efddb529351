"""Choosing conditioning settings on a tuning split, by search or by fit."""
