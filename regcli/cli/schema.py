"""`regcli schema`."""


def schema() -> None:
    """Print the config's JSON Schema, for editors."""
    from json import dumps

    from regcli.reporting.reference import json_schema

    print(dumps(json_schema(), indent=1))
