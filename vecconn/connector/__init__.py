"""The life cycle of a batch, and the exchange of updates and states with a trainer."""
