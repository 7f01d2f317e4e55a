"""The fitted parts: regressions that find their own curvature and interactions."""
