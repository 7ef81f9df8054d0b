#!/bin/sh
# Installs torch into the virtual environment whose bin folder is $1. On Linux the default build
# brings gigabytes of CUDA libraries, so a machine with no NVIDIA GPU gets the CPU build: from
# pip's own sources if they have one, else through uv, which knows where PyTorch publishes it.
set -eu
bin="$1"
version=2.13.0

if [ "$(uname)" = Linux ] && ! command -v nvidia-smi >/dev/null; then
    "$bin/pip" install "torch==$version+cpu" 2>/dev/null && exit
    "$bin/pip" install --quiet uv
    "$bin/uv" pip install --python "$bin/python" --torch-backend cpu "torch==$version" && exit
    echo "No CPU build of torch was found, so the default build is being installed."
fi
if [ "$(uname -sm)" = "Darwin x86_64" ]; then
    echo "PyTorch has no current build for Intel Macs. The native kernels run without it."
    exit
fi
"$bin/pip" install "torch>=2.6,<=$version"
