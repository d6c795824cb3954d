import os
import socket
import subprocess
import sys

ASK_THE_HUB = """
import li_adapter
from huggingface_hub import constants, get_session
get_session().head(constants.ENDPOINT, timeout=constants.HF_HUB_ETAG_TIMEOUT)
"""


def test_a_timeout_that_means_never_still_connects(tmp_path):
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        hub = {
            "HF_ENDPOINT": f"http://127.0.0.1:{refusing.getsockname()[1]}",
            "HF_HOME": str(tmp_path),
            "HF_HUB_ETAG_TIMEOUT": "999999999",
            "HF_HUB_OFFLINE": "0",
            "NO_PROXY": "127.0.0.1",
        }
        run = subprocess.run([sys.executable, "-c", ASK_THE_HUB], env=os.environ | hub, capture_output=True, text=True)
    assert "refused" in run.stderr.splitlines()[-1]
