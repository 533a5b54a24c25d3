"""The default networks, and a torch module in their place."""
