"""Reading English captions and keywords."""
