"""Other people's interfaces over a connector."""
