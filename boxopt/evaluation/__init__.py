"""How a model does on rows that it was not learnt from."""
