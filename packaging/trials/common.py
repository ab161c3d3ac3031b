"""What the trials share. Each is started by `run`, in a directory and namespaces of its own."""

import subprocess
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

PACKAGING = Path(__file__).resolve().parent.parent
WORK = Path.cwd()
TIMEOUT_SECONDS = 300

T = TypeVar("T")
Json = dict[str, Any]
Word = str | Path


class Failed(Exception):
    """A command failed, or something is not as it should be."""


def run(*words: Word) -> str:
    """Returns what the command printed to stdout."""
    ran = subprocess.run(
        words, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=TIMEOUT_SECONDS
    )
    if ran.returncode != 0:
        raise Failed(f"{' '.join(map(str, words))}: {ran.returncode}\n{ran.stdout}{ran.stderr}")
    return ran.stdout


def spawn(name: str, *words: Word) -> subprocess.Popen[bytes]:
    """Starts a server whose output goes to NAME.log."""
    with open(WORK / f"{name}.log", "wb") as log:
        return subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=log, stderr=log)


def expect(is_so: object, complaint: object) -> None:
    if not is_so:
        raise Failed(complaint)


def expect_in(part: str, text: str) -> None:
    expect(part in text, f"no {part!r} in:\n{text}")


def eventually(what: str, attempt: Callable[[], T]) -> T:
    """Repeats the attempt until it does not fail."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while True:
        try:
            return attempt()
        except (Failed, OSError) as error:
            if time.monotonic() > deadline:
                raise TimeoutError(f"waited in vain for {what}") from error
        time.sleep(1)


def get(url: str, token: str = "") -> str:
    request = urllib.request.Request(url, headers={"Authorization": f"Bearer {token}"})
    with urllib.request.urlopen(request, timeout=5) as answer:
        return str(answer.read().decode())


def passed(what: str) -> None:
    print(f"ok: {what}")
