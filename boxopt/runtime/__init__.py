"""What any part may need: deadlines, atomic files, plug-ins, child processes and compiling kernels."""
