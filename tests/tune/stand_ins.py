"""Stands in for `docker` and `sudo`, by the name that it is called with. Its state is in the working folder."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path


def serve_containers(folder, stopped):
    """Docker's daemon, for a thread of the test, so that no container descends from the command."""
    running = {}
    while not stopped.wait(0.02):
        for order in set(folder.glob("*.run")) - running.keys():
            running[order] = subprocess.Popen(json.loads(order.read_text()), cwd=folder)
        for order, process in running.items():
            for asked in folder.glob(f"{order.stem}.SIG*"):
                process.send_signal(signal.Signals[asked.suffix[1:]])
                asked.unlink()
            if process.poll() is not None:
                order.with_suffix(".ended").touch()
    for process in running.values():
        process.kill()
        process.wait()


def wait_for_end(name):
    while not Path(f"{name}.ended").exists():
        time.sleep(0.02)


def docker(action, *words):
    if action == "run":
        if "-it" in words:
            sys.exit("the input device is not a TTY")
        name = words[words.index("--label") + 1]
        Path("new").write_text(json.dumps(words[words.index("image") + 1 :]))
        Path("new").rename(f"{name}.run")
        wait_for_end(name)
    elif action == "ps":
        name = words[-1].removeprefix("label=") if "--filter" in words else "*"
        print(*(order.stem for order in Path().glob(f"{name}.run")))
    elif action == "kill":
        Path(f"{words[-1]}.SIG{words[1]}").touch()
    elif action == "rm":
        Path(f"{words[-1]}.SIGKILL").touch()
        wait_for_end(words[-1])


def sudo(*words):
    if Path("needs-password").exists():
        if words[0] != "-n":
            time.sleep(100)
        sys.exit("sudo: a password is required")
    command = subprocess.Popen(words[1:], start_new_session=True)
    signal.signal(signal.SIGTERM, lambda *_: command.terminate())
    sys.exit(command.wait())


def install(folder):
    for name in ("docker", "sudo"):
        (folder / name).write_text(f"#!{sys.executable}\n{Path(__file__).read_text()}")
        (folder / name).chmod(0o755)
    return {"PATH": f"{folder}{os.pathsep}{os.environ['PATH']}"}


if __name__ == "__main__":
    {"docker": docker, "sudo": sudo}[Path(sys.argv[0]).name](*sys.argv[1:])
