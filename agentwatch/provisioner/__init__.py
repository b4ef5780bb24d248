"""The web service that holds each machine's box of sealed items and rings its agents' doorbells."""
