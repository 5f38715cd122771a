"""Making and maintaining the index beside a table. Nothing here needs the extension."""
