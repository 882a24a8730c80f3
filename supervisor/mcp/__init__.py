"""The MCP server, through which a person's own assistant hands off goals and answers them."""
