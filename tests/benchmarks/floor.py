"""The floor: what any Python program with these packages pays for one HTTPS request. Arguments: PACKAGES URL."""

import sys

sys.path.append(sys.argv[1])

import argparse  # noqa: F401
import json  # noqa: F401
import sqlite3  # noqa: F401

import httpx
import nacl.public
import nacl.signing  # noqa: F401
import platformdirs  # noqa: F401

print(httpx.get(sys.argv[2]).raise_for_status().text)
