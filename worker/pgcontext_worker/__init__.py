"""The model server. It scores and embeds text, and never connects to the database."""
