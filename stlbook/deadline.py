"""`python -m stlbook.deadline SECONDS MODULE ARGUMENTS` runs a module, and stops it in time.

The process raises SIGTERM itself, on which training saves. On Windows, no other process can send
that signal: `terminate()` kills at once.
"""

import runpy
import signal
import sys
import threading

if __name__ == "__main__":
    _, seconds, *sys.argv = sys.argv
    alarm = threading.Timer(float(seconds), signal.raise_signal, [signal.SIGTERM])
    alarm.daemon = True
    alarm.start()
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
