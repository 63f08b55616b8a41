"""Fetch the headers of ONNX Runtime and Highway from conda-forge: `fetch_headers.py PREFIX`."""

import asyncio
import os
import sys
from typing import Final

import rattler

# Only headers are used, and they are the same on every platform.
PLATFORM: Final = "linux-64"
SHA256 = {
    "onnxruntime-cpp ==1.24.2": "b7bfb985994f2fd5efec3e513e07f4ee54b5b452db93f9e3c377fbffc4a1561c",
    "libhwy ==1.4.0": "06ab9eb5db305b29f0f671dced4a43eca4b0c1990351bad963d25341057f74d4",
}


async def fetch(prefix: str) -> None:
    found = await rattler.Gateway().query(["conda-forge"], [PLATFORM], SHA256, recursive=False)
    by_hash = {record.sha256: record for records in found for record in records}
    pinned = [by_hash[bytes.fromhex(digest)] for digest in SHA256.values()]
    await rattler.install(pinned, prefix, execute_link_scripts=False, show_progress=False)


if __name__ == "__main__":
    asyncio.run(fetch(sys.argv[1]))
    os._exit(0)  # after rattler has run, the interpreter sometimes aborts as it shuts down
