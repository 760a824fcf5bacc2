"""What all CUDA kernels need: instructions, memory, compiling and launching."""
