"""A launch's time with no GPU: what it asks of each unit of the hardware, and how fast that unit is."""
