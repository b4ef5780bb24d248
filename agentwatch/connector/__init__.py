"""The assistant connector's MCP tools and OAuth endpoints. Only this package imports the `mcp` SDK."""
