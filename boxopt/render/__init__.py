"""Models and results as words, numbers and rows of cells, for any medium to lay out.

Users' text comes out with its control codes spelled out. Escaping it for HTML is the medium's job.
"""
