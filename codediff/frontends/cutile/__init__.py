"""cuTile."""
