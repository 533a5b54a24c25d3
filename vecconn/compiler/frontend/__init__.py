"""From live Python objects to typed IR."""
