"""The version of this build."""

RELEASE = "0.1.0"

# `git archive` writes the commit here (see .gitattributes). In a checkout the placeholder stays.
_COMMIT = "$Format:%H$"

VERSION = RELEASE if _COMMIT.startswith("$") else f"{RELEASE}+{_COMMIT[:7]}"
