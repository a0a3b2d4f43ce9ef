"""What is computed from trained runs: metrics, statistics, feature selection, attention."""
