"""Times NumPy and PyTorch for `bench --peers`, which embeds this script.

    peers.py DEVICE THREADS SECONDS

It prints the versions, and then answers each line of JSON (see forPeers in peers.go) with one.

Each library gets every advantage that a careful user would give it: views and bound calls made
beforehand, aligned memory that is already paged in, integer dtypes for plain moves, and the best of
the ways to write an op.
"""

import json
import math
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

Json = dict[str, Any]
Call = Callable[[], object]

DTYPES = {
    "F64": "float64", "F32": "float32", "F16": "float16", "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2",
    "I64": "int64", "I32": "int32", "I16": "int16", "I8": "int8",
    "U64": "uint64", "U32": "uint32", "U16": "uint16", "U8": "uint8", "BOOL": "bool",
}  # fmt: skip
BITS = {1: "uint8", 2: "int16", 4: "int32", 8: "int64"}
UNFLIPPABLE = {
    torch.float8_e4m3fn,
    torch.float8_e5m2,
    torch.uint16,
    torch.uint32,
    torch.uint64,
}
PAGE = 4096
MIN_SAMPLES = 5


class Memory:
    """A case's buffers, filled with random values. On the CPU both libraries use the same ones."""

    arena = np.empty(0, np.uint8)

    def __init__(self, case: Json, device: torch.device) -> None:
        self.device = device
        self.dtypes = [DTYPES[b["dtype"]] for b in case["buffers"]]
        sizes = [
            b["count"] * getattr(torch, d).itemsize
            for b, d in zip(case["buffers"], self.dtypes, strict=True)
        ]
        if device.type == "cpu":
            self.buffers = list(self.carve(sizes))
        else:
            self.buffers = [
                torch.empty(size, dtype=torch.uint8, device=device)
                if b["memory"] == "device"
                else torch.empty(
                    size, dtype=torch.uint8, pin_memory=b["memory"] == "pinned"
                )
                for b, size in zip(case["buffers"], sizes, strict=True)
            ]
        for buffer, dtype in zip(self.buffers, self.dtypes, strict=True):
            kind = getattr(torch, dtype)
            values = (
                torch.randn(1 << 17) * 4
                if kind.is_floating_point
                else torch.randint(0, 128, (1 << 17,))
            )
            stretch = values.to(kind).view(torch.uint8).to(buffer.device)
            for part in torch.split(buffer, len(stretch)):
                part.copy_(stretch[: len(part)])

    @classmethod
    def carve(cls, sizes: list[int]) -> Iterator[torch.Tensor]:
        """NumPy asks for huge pages, as sluice does, and PyTorch does not."""
        if (total := sum(sizes) + PAGE * (len(sizes) + 1)) > len(cls.arena):
            cls.arena = np.empty(max(total, min(4 * total, 1 << 30)), np.uint8)
        at = 0
        for size in sizes:
            at += -(cls.arena.ctypes.data + at) % PAGE
            yield torch.from_numpy(cls.arena[at : at + size])
            at += size

    def dtype(self, view: Json, move: Json) -> str:
        dtype = self.dtypes[view["buffer"]]
        converts = "scales" in move or float(move.get("value", 0)) != 0
        if (
            converts
            or self.dtypes[move["dst"]["buffer"]]
            != self.dtypes[move.get("src", view)["buffer"]]
        ):
            return dtype
        return BITS[getattr(torch, dtype).itemsize]


def coefficients(move: Json, key: str) -> Any:
    """Returns the scales or the biases of a move, shaped to broadcast."""
    scales = move["scales"]
    shape = [
        n if stride else 1
        for n, stride in zip(move["dst"]["shape"], scales["strides"], strict=True)
    ]
    values = np.array(scales[key], np.float32)
    return np.ndarray(
        shape,
        np.float32,
        values,
        scales["offset"] * 4,
        [s * 4 for s in scales["strides"]],
    ).copy()


class NumPy:
    def __init__(self, memory: Memory) -> None:
        self.memory = memory

    def view(self, move: Json, side: str) -> Any:
        view = move[side]
        kind = np.dtype(self.memory.dtype(view, move))
        strides = [s * kind.itemsize for s in view["strides"]]
        data = self.memory.buffers[view["buffer"]].numpy()
        return np.ndarray(
            view["shape"], kind, data, view["offset"] * kind.itemsize, strides
        )

    def assign(self, move: Json, other_way: bool) -> Call:
        dst = self.view(move, "dst")
        if "value" in move:
            value = float(move["value"])
            if (
                other_way
                and value == 0
                and dst.ndim
                and dst.strides[-1] == dst.itemsize
            ):
                return partial(dst.view(np.uint8).fill, 0)  # this one is a memset
            return partial(dst.fill, np.array(value).astype(dst.dtype)[()])
        src = self.view(move, "src")
        if "scales" not in move:
            return partial(dst.__setitem__, ..., src)
        scale, bias = coefficients(move, "scale"), coefficients(move, "bias")
        if not move["scales"]["affine"]:
            return partial(
                np.multiply, src, scale, out=dst, dtype=np.float32, casting="unsafe"
            )
        return lambda: np.add(
            np.multiply(src, scale, dtype=np.float32), bias, out=dst, casting="unsafe"
        )

    def has_other_way(self, move: Json) -> bool:
        return "value" in move

    def materialize(self, move: Json) -> Call:
        return partial(self.view(move, "src").astype, self.view(move, "dst").dtype, "C")

    def gather(self, layer: Json, step: Json) -> Call:
        dst, src = self.view(layer, "dst"), self.view(layer, "src")
        to, source = (
            (*[slice(None)] * (step["axis"] % dst.ndim), np.array(step["to"], int)),
            np.array(step["from"], int),
        )
        return lambda: dst.__setitem__(to, src.take(source, step["axis"]))


def flipped(values: torch.Tensor, axes: list[int]) -> torch.Tensor:
    if values.dtype in UNFLIPPABLE:
        bits: torch.Tensor = values.view(getattr(torch, BITS[values.itemsize]))
        return bits.flip(axes).view(values.dtype)
    return values.flip(axes)


class PyTorch:
    def __init__(self, memory: Memory) -> None:
        self.memory = memory

    def view(self, move: Json, side: str) -> torch.Tensor:
        """PyTorch has no negative strides, so this gives the view with those axes unflipped."""
        view = move[side]
        offset = view["offset"] + sum(
            min(s, 0) * (n - 1)
            for n, s in zip(view["shape"], view["strides"], strict=True)
        )
        data: torch.Tensor = self.memory.buffers[view["buffer"]].view(
            getattr(torch, self.memory.dtype(view, move))
        )
        return data.as_strided(view["shape"], [abs(s) for s in view["strides"]], offset)

    def flips(self, move: Json) -> list[int]:
        dst, src = move["dst"], move["src" if "src" in move else "dst"]
        return [
            i
            for i, n in enumerate(dst["shape"])
            if n > 1 and dst["strides"][i] * src["strides"][i] < 0
        ]

    def assign(self, move: Json, other_way: bool) -> Call:
        dst = self.view(move, "dst")
        if "value" in move:
            return (
                partial(dst.fill_, float(move["value"]))
                if float(move["value"])
                else dst.zero_
            )
        src, flips = self.view(move, "src"), self.flips(move)
        if "scales" in move:
            return self.scaled(move, dst, src, flips)
        if not flips:
            return (
                partial(dst.copy_, src)
                if dst.device == src.device
                else partial(dst.copy_, src, True)
            )
        if other_way and self.has_other_way(move):
            backward = torch.arange(src.shape[flips[0]] - 1, -1, -1, device=src.device)
            return partial(torch.index_select, src, flips[0], backward, out=dst)
        return lambda: dst.copy_(flipped(src, flips), True)

    def scaled(
        self, move: Json, dst: torch.Tensor, src: torch.Tensor, flips: list[int]
    ) -> Call:
        backward = [i for i, s in enumerate(move["dst"]["strides"]) if s < 0]
        scale, bias = (
            torch.from_numpy(coefficients(move, k)).flip(backward).to(src.device)
            for k in ("scale", "bias")
        )

        def run() -> None:
            values = (
                (flipped(src, flips) if flips else src)
                .to(torch.float32, copy=True)
                .mul_(scale)
            )
            dst.copy_(values.add_(bias) if move["scales"]["affine"] else values)

        return run

    def has_other_way(self, move: Json) -> bool:
        if len(self.flips(move)) != 1:
            return False
        dst, src = self.view(move, "dst"), self.view(move, "src")
        return (dst.dtype, dst.device) == (src.dtype, src.device)

    def materialize(self, move: Json) -> Call:
        src, dst, flips = (
            self.view(move, "src"),
            self.view(move, "dst"),
            self.flips(move),
        )
        if flips:
            return lambda: flipped(src, flips).to(dst.device, dst.dtype).contiguous()
        return partial(
            src.to,
            dst.device,
            dst.dtype,
            copy=True,
            memory_format=torch.contiguous_format,
        )

    def gather(self, layer: Json, step: Json) -> Call:
        if any(s < 0 for side in layer.values() for s in side["strides"]):
            raise NotImplementedError("blocks of a flipped view")
        dst, src, axis = self.view(layer, "dst"), self.view(layer, "src"), step["axis"]
        to = (
            torch.tensor(step["to"], dtype=torch.long, device=dst.device)
            % dst.shape[axis]
        )
        source = (
            torch.tensor(step["from"], dtype=torch.long, device=src.device)
            % src.shape[axis]
        )
        return lambda: dst.index_copy_(
            axis, to, src.index_select(axis, source).to(dst.device)
        )


def calls_for(library: NumPy | PyTorch, case: Json, other_way: bool) -> list[Call]:
    calls = []
    for step in case["steps"]:
        if step["op"] == "materialize":
            calls.append(library.materialize(step["moves"][0]))
        elif other_way and "layers" in step:
            calls += [library.gather(layer, step) for layer in step["layers"]]
        else:
            calls += [library.assign(move, other_way) for move in step["moves"]]
    return calls


def time_once(calls: list[Call], device: torch.device) -> int:
    start = time.perf_counter_ns()
    for call in calls:
        call()
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter_ns() - start


def median(
    calls: list[Call], device: torch.device, seconds: float, best: float
) -> float:
    """Samples after a warm-up. It stops early once it is clear that another way is far faster."""
    time_once(calls, device)
    samples: list[int] = []
    end = time.perf_counter() + seconds
    while (
        time.perf_counter() < end
        or not samples
        or (len(samples) < MIN_SAMPLES and min(samples) < 2 * best)
    ):
        samples.append(time_once(calls, device))
    return statistics.median(samples)


def measure(case: Json, device: torch.device, seconds: float) -> Json:
    memory = Memory(case, device)
    libraries: dict[str, NumPy | PyTorch] = {"torch_ns": PyTorch(memory)}
    if device.type == "cpu":
        libraries["numpy_ns"] = NumPy(memory)
    times: dict[str, float] = {}
    for key, library in libraries.items():
        two_ways = any(
            "layers" in s or any(map(library.has_other_way, s["moves"]))
            for s in case["steps"]
        )
        for other_way in [False, True] if two_ways else [False]:
            try:
                calls = calls_for(library, case, other_way) * case["repeat"]
                ns = median(
                    calls, device, seconds, min(times.values(), default=math.inf)
                )
            except (RuntimeError, TypeError) as error:
                print(
                    f"{case['name']!r}: {type(library).__name__} cannot: {error}",
                    file=sys.stderr,
                )
            else:
                times[key] = min(ns, times.get(key, math.inf))
    return {key: ns / case["repeat"] for key, ns in times.items()}


def main() -> None:
    device, seconds = torch.device(sys.argv[1]), float(sys.argv[3])
    torch.set_num_threads(int(sys.argv[2]))
    versions = f"PyTorch {torch.__version__}"
    if device.type == "cpu":
        import ml_dtypes  # it gives NumPy its 16 and 8-bit floats

        versions += f" with {torch.get_num_threads()} threads, NumPy {np.__version__}, ml_dtypes {ml_dtypes.__version__}"
    else:
        torch.cuda.set_device(device)
    print(json.dumps(versions), flush=True)
    with torch.inference_mode(), np.errstate(all="ignore"):
        for line in sys.stdin:
            print(json.dumps(measure(json.loads(line), device, seconds)), flush=True)
            if device.type == "cuda":
                torch.cuda.empty_cache()


if __name__ == "__main__":
    main()
