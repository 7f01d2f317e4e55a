"""Probability laws as weighted rows."""
