"""Pure functions of documents and logs: diffs, statistics, occupancy, findings."""
