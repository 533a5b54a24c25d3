"""From what the user named to a back end."""
