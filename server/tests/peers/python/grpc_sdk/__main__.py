"""Runs scenarios with the gRPC SDK, side by side."""

import os
import sys
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

from grpc_sdk.clients import Clients
from grpc_sdk.scenarios import SCENARIOS


def passes(name: str) -> bool:
    start = time.monotonic()
    try:
        SCENARIOS[name](Clients(sys.argv[1], name))
    except Exception:
        print(f"FAILED {name}: {traceback.format_exc(limit=4)}", flush=True)
        return False
    print(f"ok {name} ({(time.monotonic() - start) * 1000:.0f} ms)", flush=True)
    return True


def main() -> int:
    names = sys.argv[2:]
    if not names or not set(names) <= SCENARIOS.keys():
        known = " ".join(sorted(SCENARIOS))
        print(f"usage: -m grpc_sdk ENDPOINT SCENARIO...\nscenarios: {known}", file=sys.stderr)
        return 2
    with ThreadPoolExecutor(len(names)) as threads:
        return int(not all(list(threads.map(passes, names))))


# Clients take seconds to shut down, so the process ends without them.
os._exit(main())
