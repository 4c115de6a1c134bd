"""Many runs: cells, folds, records, studies and tables."""
