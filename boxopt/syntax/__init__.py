"""Rules as text: writing a model so that a person can edit it, and reading it back. Nothing is ever run."""
