"""Table sources: from a file to cells of text, and from cells to typed columns and inputs."""
