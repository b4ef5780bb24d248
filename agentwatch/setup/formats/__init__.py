"""Changing JSON and TOML files that people edit by hand, so that their comments and layout stay.

The standard library writes neither without losing those, and a mailbox machine installs no library for it.
"""
