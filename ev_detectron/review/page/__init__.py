"""The page on which a person corrects labels, and its server."""
