"""Checks of the data that run before training. They report findings, and change nothing."""

from regcli.config.data import Data
from regcli.data.checks import leak, shift, values
from regcli.data.dataset import Dataset
from regcli.data.examples import Source
from regcli.store.records import Finding


def check_dataset(source: Source, dataset: Dataset, data: Data) -> list[Finding]:
    """Return the findings about a data set, the most serious first."""
    return [
        *leak.find_leaks(dataset),
        *shift.find_shifts(source, dataset, data),
        *values.find_odd_values(source, dataset.preprocessing),
        *values.describe_skew(source, dataset.preprocessing, data),
    ]


def list_leaks_and_shifts(dataset: Dataset) -> list[Finding]:
    """Return the findings that a diagnosis or a search may act on. Nothing may be chosen by a look at the test data."""
    return [finding for finding in dataset.findings if finding.kind == "leak" or shift.is_validation_shift(finding)]
