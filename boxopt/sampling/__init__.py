"""Seeded stratified folds and samples of a problem's rows."""
