"""From assumptions to plans, proofs, bounds and counterexamples. Nothing here reads a row of data."""
