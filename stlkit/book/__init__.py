"""What builds the book and checks its claims. The library imports none of this."""
