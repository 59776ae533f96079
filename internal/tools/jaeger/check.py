"""Runs the demo against a real Jaeger. Usage: check.py JAEGER CONFIG DEMO"""

import contextlib
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

JAEGER, CONFIG, DEMO = sys.argv[1:]
STEPS = 20_000
# The caller's own collector, listen address and proxy must play no part.
ENVIRONMENT = {
    name: value
    for name, value in os.environ.items()
    if not name.startswith(("OTEL_", "JAEGER_"))
}
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def free_ports(count: int) -> list[int]:
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [s.getsockname()[1] for s in sockets]
    for s in sockets:
        s.close()
    return ports


OTLP_PORT, UI_PORT, GRPC_PORT = free_ports(3)


def query(path: str) -> Any:
    with OPENER.open(f"http://127.0.0.1:{UI_PORT}/api/v3/{path}", timeout=60) as reply:
        return json.load(reply)


@contextlib.contextmanager
def jaeger() -> Iterator[None]:
    ports = {"OTLP": OTLP_PORT, "UI": UI_PORT, "GRPC": GRPC_PORT}
    environment = ENVIRONMENT | {f"JAEGER_{k}_PORT": str(v) for k, v in ports.items()}
    with subprocess.Popen([JAEGER, "--config", CONFIG], env=environment) as server:
        try:
            deadline = time.monotonic() + 60
            while True:
                with contextlib.suppress(OSError):
                    query("services")
                    socket.create_connection(("127.0.0.1", OTLP_PORT)).close()
                    break
                assert server.poll() is None, "Jaeger exited"
                assert time.monotonic() < deadline, "Jaeger did not start"
                time.sleep(0.1)
            yield
        finally:
            server.kill()


@dataclass
class Span:
    name: str
    parent: str
    start: int
    end: int
    tags: dict[str, Any]
    links: list[str]

    def nanoseconds(self, phase: str) -> float:
        return 1000 * float(self.tags[f"sluice.time.{phase}_us"])


def demo(*arguments: str) -> str:
    endpoint = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{OTLP_PORT}"}
    return subprocess.run(
        [DEMO, *arguments],
        env={**ENVIRONMENT, **endpoint},
        check=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=120,
    ).stdout


def trace_of(output: str) -> dict[str, Span]:
    """Fetches the trace whose id the demo printed. Jaeger stores before it answers."""
    printed = re.search(r"exported trace ([0-9a-f]{32})", output)
    assert printed, output
    return {
        span["spanId"]: Span(
            span["name"],
            span.get("parentSpanId", ""),
            int(span["startTimeUnixNano"]),
            int(span["endTimeUnixNano"]),
            {
                a["key"]: v
                for a in span.get("attributes", [])
                for v in a["value"].values()
            },
            [link["spanId"] for link in span.get("links", [])],
        )
        for resource in query(f"traces/{printed[1]}")["result"]["resourceSpans"]
        for scope in resource["scopeSpans"]
        for span in scope["spans"]
    }


def ops_of(spans: dict[str, Span]) -> list[Span]:
    """Checks what holds for any trace, and returns its ops in the order of submission."""
    assert sum(not span.parent for span in spans.values()) == 1, "not one root"
    ops = [span for span in spans.values() if "sluice.stream" in span.tags]
    for op in ops:
        parent = spans[op.parent]
        assert parent.start <= op.start and op.end <= parent.end, (op, parent)
        assert op.tags["sluice.device"] == "cpu" and op.tags["sluice.kernel"], op
        phases = sum(op.nanoseconds(p) for p in ("queued", "waiting", "running"))
        assert abs(phases - (op.end - op.start)) < 2, op
        rate = int(op.tags["sluice.bytes"]) / op.nanoseconds("running")
        assert abs(rate - float(op.tags["sluice.gb_per_s"])) < 0.001, op
        for link in op.links:
            assert spans[link].start < op.start and spans[link].end < op.end, (
                op,
                spans[link],
            )
    return sorted(ops, key=lambda op: op.start)


def check_pipeline() -> None:
    spans = trace_of(demo())
    ops = ops_of(spans)
    kinds = Counter(op.name for op in ops)
    assert kinds == {"copy": 4, "fill_zero": 4, "materialize": 4, "print_sample": 4}
    for op in ops:
        run = spans[op.parent]
        assert (run.name, spans[run.parent].name) == ("reshard", "demo"), op
    want = {
        "sluice.src.dtype": "F32",
        "sluice.src.shape": "[1024,2048]",
        "sluice.src.strides": "[1,4096]",
        "sluice.dst.dtype": "BF16",
        "sluice.dst.strides": "[2048,1]",
        "sluice.bytes": str(1024 * 2048 * 6),
    }
    for op in ops:
        assert op.name != "materialize" or want.items() <= op.tags.items(), op
    print(f"demo: {len(spans)} spans, {sum(len(op.links) for op in ops)} links")


def check_long_run(plan: Path) -> None:
    """The first step is slow, so the second surely waits for it from another stream."""
    steps: list[dict[str, Any]] = [
        {"op": "fill", "dst": "big", "value": 123454321, "stream": 0},
        {"op": "copy", "dst": "rows", "src": "big[-4:, :64]", "stream": 1},
    ]
    for i in range(len(steps), STEPS):
        dst, src = f"rows[{i % 4}]", f"rows[{(i + 1) % 4}]"
        steps.append({"op": "copy", "dst": dst, "src": src, "stream": i % 4})
    shapes = {"big": [8192, 8192], "rows": [4, 64]}
    tensors = {name: {"dtype": "I32", "shape": s} for name, s in shapes.items()}
    plan.write_text(json.dumps({"tensors": tensors, "steps": steps}))

    spans = trace_of(demo("run", str(plan)))
    ops = ops_of(spans)
    assert [(op.name, int(op.tags["sluice.stream"])) for op in ops] == [
        (step["op"], step["stream"]) for step in steps
    ], f"{len(ops)} spans for {STEPS} steps"
    assert [spans[link] for link in ops[1].links] == [ops[0]], ops[1]
    assert ops[1].tags["sluice.waited_for"] == "fill on cpu/0", ops[1]
    assert ops[1].nanoseconds("waiting") > 0, ops[1]
    assert not any("123454321" in str(op.tags.values()) for op in ops[:2]), ops[:2]
    print(f"demo run: {len(ops)} ops, {sum(len(op.links) for op in ops)} links")


with jaeger(), tempfile.TemporaryDirectory() as folder:
    check_pipeline()
    check_long_run(Path(folder, "plan.json"))
