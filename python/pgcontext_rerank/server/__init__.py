"""The MCP and HTTP fronts. They pass on an identity; PostgreSQL decides what it may do."""
