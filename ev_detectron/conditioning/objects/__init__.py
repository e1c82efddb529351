"""Clicks and boxes as evidence: each gives one object, and says something of the others."""
