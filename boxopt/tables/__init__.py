"""Files and frames to typed columns, and screening those columns."""
