"""The architectures that train evidence heads and consistency."""
