"""The operator's web pages. They do what the `provisioner` commands do, through the same functions."""
