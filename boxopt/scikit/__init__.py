"""What the scikit-learn classifiers share."""
