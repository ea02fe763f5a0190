"""The parts that import CuPy, and so are themselves imported only once CUDA is asked for."""
