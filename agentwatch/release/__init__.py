"""Building, signing and publishing releases.

The `.sh` and `.txt` files here are links into the checkout. A built package has them as files, so that it
can publish itself.
"""
