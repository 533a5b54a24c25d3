"""How state is laid out, and the way to and from Python objects."""
