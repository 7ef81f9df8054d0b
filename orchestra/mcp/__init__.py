"""The MCP server and gateway behind `orchestra mcp`. Internal."""
