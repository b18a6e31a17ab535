"""The file that keeps a search: writing it, reading it, and migrating older formats."""
