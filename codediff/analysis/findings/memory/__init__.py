"""How a kernel reaches memory."""
