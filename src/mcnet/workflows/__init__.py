"""The public verbs, each a short story."""
