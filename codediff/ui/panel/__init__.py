"""The tuning panel, and the view of a search that a notebook keeps."""
