"""From the cells of any table, in a file or in memory, to typed columns."""
