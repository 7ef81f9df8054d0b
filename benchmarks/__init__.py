"""Speed and quality, measured. Run each as `python -m benchmarks.NAME`."""
