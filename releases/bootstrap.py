"""The entry of an installed build, where it is named agentwatch.py. The launcher runs it with `python -I -S`."""

import fcntl
import os
import sys

# Not pathlib, which would double the time of --version. The real path stays valid through a switch.
build = os.path.dirname(os.path.realpath(__file__))
link = f"{build}/packages-{sys.implementation.cache_tag}"
if build.endswith("/agentwatch.new"):  # On trial. The updater may have copied a link that fits only its lasting place.
    link = f"{build.removesuffix('.new')}.builds/{os.path.basename(os.readlink(link))}"
packages = f"{link}/lib"
if not os.path.isdir(packages):
    sys.exit(
        "agentwatch: its Python has changed, or its packages are gone.\n"
        "Run the installer again, fresh from the provisioner, in the same role. Keys, links and mail are kept."
    )
sys.path += [f"{build}/lib", packages]  # Last, or each of Python's own modules would be looked for there first.

# Held until the process ends. It keeps later updates from removing this build under a long `wait mail`.
fcntl.flock(os.open(f"{build}/agentwatch.py", os.O_RDONLY), fcntl.LOCK_SH)

if os.environ.get("AGENTWATCH_TRIAL"):
    from agentwatch.cli.trial import load_everything

    load_everything()

from agentwatch.__main__ import main

sys.exit(main())
