"""Reading English captions."""
