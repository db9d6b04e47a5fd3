"""What compiled kernels stand on: the bridge to XLA, vectors and blocks of partials."""
