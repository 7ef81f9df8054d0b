"""The local engine beside llama.cpp and transformers. `make bench` runs it."""
