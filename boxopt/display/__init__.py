"""Text and HTML for `Boxes` and `Result`, which call it to show themselves."""
