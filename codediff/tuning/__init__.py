"""The search for a better recipe, its confirmation, and saved results."""
