"""How a stage is computed: with which kernels, and in which precision."""
