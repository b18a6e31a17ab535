"""What runs inside the user's program: the dispatcher of tuned binaries, and capture."""
