"""Real parts for the tests to put together."""
