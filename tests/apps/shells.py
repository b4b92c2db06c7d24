"""What a real shell makes of a printed command."""

import json
import os
import subprocess
import sys

ECHO = "import json,sys;print(json.dumps(sys.argv[1:]))"


def as_the_shell_reads(command):
    """The arguments that vcn gets, from sh, or on Windows from cmd."""
    line = f'"{sys.executable}" -S -c "{ECHO}" {command.removeprefix("vcn ")}'
    return json.loads(subprocess.check_output(line, shell=True, env=os.environ | {"red": "a variable"}))
