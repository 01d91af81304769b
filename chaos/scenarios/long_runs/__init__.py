"""Many faults or requests in one run."""
