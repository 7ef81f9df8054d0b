"""The native kernels. They are optional: where they cannot be built, plain torch runs instead."""

from pathlib import Path

from setuptools import Extension, setup

SOURCES = Path("engine/orchestra_engine/local/native/csrc")

setup(
    ext_modules=[
        Extension(
            "orchestra_engine.local.native._kernels",
            sources=sorted(path.as_posix() for path in SOURCES.glob("*.c")),
            depends=sorted(path.as_posix() for path in SOURCES.glob("*.h")),
            define_macros=[("Py_LIMITED_API", "0x030B0000")],
            # Without contraction, every copy of an inlined loop rounds alike.
            extra_compile_args=["-O3", "-ffp-contract=off", "-fvisibility=hidden", "-pthread"],
            libraries=["m"],
            py_limited_api=True,
            optional=True,
        )
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
