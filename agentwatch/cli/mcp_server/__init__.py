"""The MCP server of `agentwatch mcp`. Only `server` and `tools` need the SDK. See docs/mcp.md."""
