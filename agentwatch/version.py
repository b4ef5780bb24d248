"""The version of this build."""

RELEASE = "0.1.0"

# `release publish`, pip and `git archive` write the commit here. In a checkout the placeholder stays.
_BUILD = "$Format:%h$"

VERSION = RELEASE if _BUILD.startswith("$") else f"{RELEASE}+{_BUILD}"
