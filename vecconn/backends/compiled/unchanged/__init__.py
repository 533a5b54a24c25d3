"""The compiled back end for `gymnasium.Env` classes, as their authors wrote them."""
