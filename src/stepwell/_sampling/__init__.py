"""Which steps: random numbers in, ids out."""
