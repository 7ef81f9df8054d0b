# Read by llama.cpp's build. Its Python binding never loads the "common" library, which would
# double the time to compile.
set(LLAMA_BUILD_COMMON OFF)
