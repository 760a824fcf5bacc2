"""What all CPU kernels need: instructions, memory, compiling and threads."""
