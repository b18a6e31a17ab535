"""The worker process, which is the only code that measures, and its supervisor."""
