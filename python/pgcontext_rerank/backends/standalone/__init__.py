"""The backend that needs no extension. Its definitions come from a file or from arguments."""
