"""Quick methods that find good boxes and prove nothing."""
