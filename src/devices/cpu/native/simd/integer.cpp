// Products of integers.
