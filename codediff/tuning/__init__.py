"""The search for controls, its proof, and saved results."""
