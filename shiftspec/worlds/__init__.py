"""The pairs of source and target laws that fit a spec: their extremes, and witnesses to them."""
