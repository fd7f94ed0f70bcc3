"""Regenerates this folder from the running program. It needs tmux.

python screenshots/make.py        every view and the moving picture, against the simulator (five minutes)
python screenshots/make.py fleet  one part of that: film, views, fleet or tuning
python screenshots/make.py URL    llama-cpp.svg and the bundled recording, from llama.cpp at URL (three minutes)
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from picture import picture

FOLDER = Path(__file__).parent
RECORDING = FOLDER.resolve().parent / "profiles" / "llama-cpp.db"
PROGRAM = Path(sys.executable).with_name("phasescope")
SIZES = ((160, 50), (80, 24))
FILM_SIZE = (120, 36)
FRAME_S = 0.5
# Each key of the film, and how long it is watched.
FILM = (("", 4), ("]", 4.5), ("]", 5), ("]", 8), ("[", 3), ("b", 6))


@dataclass
class Terminal:
    socket: Path

    def tmux(self, *words: object) -> str:
        command = ["tmux", "-u", "-f", os.devnull, "-S", self.socket, *map(str, words)]
        return subprocess.run(command, capture_output=True, encoding="utf-8", check=True).stdout

    def press(self, keys: str, then_s: float = 0) -> None:
        self.tmux("send-keys", "-l", "--", keys)
        time.sleep(then_s)

    def wait_for(self, text: str) -> None:
        deadline = time.monotonic() + 90
        while text not in (screen := self.tmux("capture-pane", "-p")):
            if time.monotonic() > deadline:
                sys.exit(f"{text!r} did not show. The screen was:\n{screen}")
            time.sleep(0.1)

    def frame(self) -> str:
        return self.tmux("capture-pane", "-p", "-e", "-N")

    def shoot(self, name: str, sizes: tuple[tuple[int, int], ...] = SIZES) -> None:
        """A name with {size} in it gets a file for each size."""
        for columns, rows in sizes:
            self.tmux("resize-window", "-x", columns, "-y", rows)
            time.sleep(0.8)
            save(name.format(size=f"{columns}x{rows}"), picture([self.frame()], columns))


@contextmanager
def running(*arguments: str, size: tuple[int, int] = SIZES[0], first: str = "ITL") -> Iterator[Terminal]:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        terminal = Terminal(Path(folder) / "tmux")
        command = ["env", "-u", "NO_COLOR", "COLORTERM=truecolor", PROGRAM, *arguments]
        terminal.tmux("new-session", "-d", "-x", size[0], "-y", size[1], "-c", folder, *command)
        try:
            terminal.wait_for(first)
            yield terminal
        finally:
            subprocess.run(
                ["tmux", "-S", terminal.socket, "kill-server"], capture_output=True
            )  # the hang-up ends the run


def save(name: str, svg: str) -> None:
    (FOLDER / f"{name}.svg").write_text(svg, encoding="utf-8")
    print(f"{name}.svg  {len(svg.encode()) // 1000} kB")


def film() -> None:
    frames = []
    with running("demo", size=FILM_SIZE) as terminal:
        time.sleep(3)
        for key, watch_s in FILM:
            terminal.press(key)
            for _ in range(round(watch_s / FRAME_S)):
                time.sleep(FRAME_S)
                frames.append(terminal.frame())
    save("dial", picture(frames, FILM_SIZE[0], FRAME_S))


def views() -> None:
    with running("demo", "--slo", "ttft=1s,stall=250ms") as terminal:
        time.sleep(9)
        for watch_s in (10, 10, 14):
            terminal.press("]", watch_s)
        terminal.shoot("live-{size}")
        terminal.press("T")
        terminal.shoot("live-light-{size}", SIZES[:1])
        terminal.press("T")
        for key, name in (("3", "levels"), ("4", "server"), ("7", "steps"), ("?", "help")):
            terminal.press(key)
            terminal.shoot(name + "-{size}")
        terminal.press("2[", 12)
        terminal.press("b", 4)
        terminal.shoot("streams-{size}")
    with running("demo", "mixed", "--concurrency", "24") as terminal:
        terminal.press("6", 20)
        terminal.shoot("workload-{size}")
        # The long prompts no longer fit a cache this small, so the server refuses them.
        terminal.press("K4096\r", 1)
        terminal.press("5", 6)
        terminal.shoot("errors-{size}")


def fleet() -> None:
    with running("demo", "--replicas", "4", "--slo", "ttft=1s,tpot=60ms") as terminal:
        terminal.press("8", 12)
        terminal.press("S", 28)
        terminal.shoot("fleet-{size}")


def tuning() -> None:
    serve = f"{PROGRAM} simulate --port {{port}} --batch-limit {{batch}}"
    load = ("--input-tokens", "100..400", "--output-tokens", "20..40", "--slo", "ttft=1s,tpot=60ms", "--duration", "4s")
    with running(
        "tune", "--serve", serve, "--try", "batch=4,12,64", *load, "--warmup", "0", first="Set-ups"
    ) as terminal:
        for step in ("set-up B", "set-up C", "finals, round 1, set-up A · search"):
            terminal.wait_for(step)
        terminal.shoot("tune-{size}")


def llama_cpp(url: str) -> None:
    RECORDING.unlink(missing_ok=True)
    workload = ("--input-tokens", "48..96", "--output-tokens", "24..48", "--slo", "ttft=2s,tpot=200ms")
    with running("run", url, *workload, "--record", str(RECORDING)) as terminal:
        time.sleep(20)
        for watch_s in (25, 35, 60):
            terminal.press("]", watch_s)
        terminal.shoot("llama-cpp", SIZES[:1])
        terminal.press("q", 2)


if __name__ == "__main__":
    if shutil.which("tmux") is None:
        sys.exit("This script drives the program in tmux. Install tmux and run it again.")
    parts = {part.__name__: part for part in (film, views, fleet, tuning)}
    for word in sys.argv[1:] or parts:
        if word in parts:
            parts[word]()
        else:
            llama_cpp(word)
