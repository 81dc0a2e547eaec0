"""The grid, Fast Boxes, polishing, and the two native searches."""
