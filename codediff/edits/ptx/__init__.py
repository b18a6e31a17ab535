"""Edits to PTX, which serve every front end."""
