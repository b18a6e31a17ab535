"""HTML, terminal text and charts."""
