"""Runs scenarios with the C++ client, side by side, against the broker behind a name server."""

import os
import sys
import time
import traceback
from multiprocessing import get_context

from clients import Clients
from scenarios import SCENARIOS


def run(name_server: str, name: str) -> None:
    """Ends its process without shutting the clients down, which takes them long."""
    start = time.monotonic()
    try:
        clients = Clients(name_server, name)
        SCENARIOS[name](clients)
    except Exception:
        print(f"FAILED {name}: {traceback.format_exc()}", flush=True)
        os._exit(1)
    print(f"ok {name} ({(time.monotonic() - start) * 1000:.0f} ms)", flush=True)
    os._exit(0)


def main() -> int:
    names = sys.argv[2:]
    if not names or not set(names) <= SCENARIOS.keys():
        known = " ".join(sorted(SCENARIOS))
        print(f"usage: main.py NAME_SERVER SCENARIO...\nscenarios: {known}", file=sys.stderr)
        return 2
    # The library keeps its state by process, so each scenario has one.
    context = get_context("spawn")
    processes = {name: context.Process(target=run, args=(sys.argv[1], name)) for name in names}
    for process in processes.values():
        process.start()
    for name, process in processes.items():
        process.join()
        if process.exitcode not in (0, 1):
            print(f"FAILED {name}: the client ended with {process.exitcode}")
    return int(any(process.exitcode != 0 for process in processes.values()))


if __name__ == "__main__":
    sys.exit(main())
