"""From a verdict to a decision: how wrong one may be, what changed, and what to do next."""
