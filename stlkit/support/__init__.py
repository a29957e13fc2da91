"""Small things that any part may use. None of them knows about images or methods."""
