"""The rows that pass each condition, as bitsets. The searches over conditions share them."""
