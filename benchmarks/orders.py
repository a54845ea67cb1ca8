"""A worker's side of ``measure.worker``. The peers' environments run it too."""

import json
import sys


def obey(target):
    """For each line on stdin, call the method that it names and print the result."""
    for line in sys.stdin:
        method, arguments = json.loads(line)
        print(json.dumps(getattr(target, method)(*arguments)), flush=True)
