"""PTX as a program: its statements, and what can be known about them."""
