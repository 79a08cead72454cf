"""`regcli init`: inspect the user's data and write a config that suits it."""
