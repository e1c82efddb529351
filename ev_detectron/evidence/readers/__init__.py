"""Reading evidence from tables, text files and photo metadata."""
