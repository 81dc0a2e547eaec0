"""The checker behind `boxopt.testing.check_formulation`."""
