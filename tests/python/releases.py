"""The folders of tests/released, whose README says what they hold."""

from pathlib import Path

RELEASES = [it.parent for it in sorted(Path(__file__).parents[1].glob("released/*/interface.json"))]


def fields_of(value, place=""):
    """The place and the type of everything in a JSON document, such as ".plans[].entry: str"."""
    if isinstance(value, dict):
        return {it for key, part in value.items() for it in fields_of(part, f"{place}.{key}")}
    if isinstance(value, list):
        return {f"{place}: list"}.union(*(fields_of(it, f"{place}[]") for it in value))
    return {f"{place}: {type(value).__name__}"}
