"""The backend for NVIDIA GPUs: Triton kernels, replayed as one CUDA graph a pass."""
