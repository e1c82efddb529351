"""Networks and losses that the architectures are built from."""
