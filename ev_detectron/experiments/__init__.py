"""Comparisons of methods and of training runs, the papers' studies, and the benchmark."""
