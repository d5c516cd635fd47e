"""Scores predictions against labels, as the benchmarks' official scorers do."""
