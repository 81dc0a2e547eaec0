"""What any part may need: deadlines, atomic files, plug-ins, child processes and Numba's set-up."""
