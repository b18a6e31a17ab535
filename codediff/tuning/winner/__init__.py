"""What follows a search for its winner: pruning, the verdict, each part's gain, and the line that ships it."""
