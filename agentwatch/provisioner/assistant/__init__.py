"""The assistant connector's end of the mail, and who may use it. `agentwatch.connector` puts MCP in front of it.

It is a party like any machine, with keys, a box and links. But its store is this database, so a post commits together
with what it changes here, and it needs neither an outbox nor a cursor that could be unknown.
"""
