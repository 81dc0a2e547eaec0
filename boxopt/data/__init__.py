"""Reading tables, and the data that ships with boxopt."""
