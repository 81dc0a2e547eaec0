"""The pipeline that gives every model, and its two backends."""
