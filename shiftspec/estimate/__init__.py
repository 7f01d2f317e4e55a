"""From plans and samples to estimates, intervals, support gaps and tests of assumptions."""
