"""`regcli diagnose`: find the causes of a model's errors by experiment, and test what would help."""
