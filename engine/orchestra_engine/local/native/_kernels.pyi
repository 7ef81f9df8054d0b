from typing import Any

from numpy.typing import NDArray

def instruction_sets() -> list[str]: ...
def packed_size(outputs: int, width: int, /) -> int: ...
def pack(
    name: str, threads: int, weights: NDArray[Any], biases: NDArray[Any], packed: NDArray[Any], /
) -> None: ...
def multiply(
    name: str,
    threads: int,
    packed: NDArray[Any],
    rows: NDArray[Any],
    out: NDArray[Any],
    panels: NDArray[Any] | None,
    /,
) -> None: ...
def forward(
    name: str, threads: int, decoder: tuple[Any, ...], *arrays: NDArray[Any] | list[NDArray[Any]]
) -> None: ...
