"""Each metric, defined once: its value, exact value, gradient and bounds all follow from that."""
