"""Images that are rendered on demand for domain randomization, from drawings or from a simulator."""
